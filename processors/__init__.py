"""Private: one row to tokens. Import the processors from `polycorpus`."""
