"""The stages of an audit: one module for each measurement, and their registry."""
