"""Alerts grouped into incidents, for `watch` and for the audit alike."""
