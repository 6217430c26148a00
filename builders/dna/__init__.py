"""The dna builder and its format readers."""
