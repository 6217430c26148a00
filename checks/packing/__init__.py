"""Keeping the samples of a packed row apart, on the model in hand."""
