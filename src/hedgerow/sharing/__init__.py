"""Codes in place of flows: the farm encodes, the service scores, the farm traces."""
