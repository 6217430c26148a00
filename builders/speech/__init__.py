"""The speech builder and its format readers."""
