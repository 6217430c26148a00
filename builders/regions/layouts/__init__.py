"""The layouts of a regions corpus, one a file."""
