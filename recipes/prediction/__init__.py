"""Using a trained model: one loop over the rows, and a predictor for each family."""
