"""Incidents, rules and devices in words for someone who is not a network specialist."""
