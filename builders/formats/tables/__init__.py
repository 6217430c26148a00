"""Tables in any format: CSV and its relatives, JSON, Parquet."""
