"""Scoring a model: `evaluate`, its page, and the scores that a recipe reports as it trains."""
