"""The vision builder and its format readers."""
