"""Choosing a detector's settings with Optuna, on the training roles alone."""
