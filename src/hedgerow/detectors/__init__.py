"""The built-in detectors, and the registry that names them."""
