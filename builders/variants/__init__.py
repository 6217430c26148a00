"""The variants builder and its format readers."""
