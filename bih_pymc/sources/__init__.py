"""What `evaluate` accepts, each behind the interface `Source`."""
