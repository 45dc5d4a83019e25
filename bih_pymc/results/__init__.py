"""The findings as plain data, and their text and plots."""
