"""Any supported file in, batches of untyped rows out."""
