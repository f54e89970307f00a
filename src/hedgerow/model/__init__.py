"""The Model contract, and what models are made of: schema, calibration and the model file."""
