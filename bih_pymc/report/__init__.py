"""Results as tables, text and plots."""
