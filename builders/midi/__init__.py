"""The midi builder and its format readers."""
