"""Private: rows to batches. Import the collators from `polycorpus`."""
