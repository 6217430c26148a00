"""Running a model before it trains: to test the rows, the labels and packing on it."""
