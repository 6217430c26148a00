"""Checks that run the user's own model: `ModelTrial`, the packing trial and `check`."""
