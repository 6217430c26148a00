"""Keeping the same content, and near-duplicates, from lying on both sides of a split."""
