"""Whole runs from the command line: a recipe for each family of models."""
