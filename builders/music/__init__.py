"""The music builder and its format readers."""
