"""Private: users' files to rows. Reach a builder with `load_dataset("./builders/<name>")`."""
