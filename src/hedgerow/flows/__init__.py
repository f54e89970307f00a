"""Batches to typed, labelled flows: profiles, inference, duplicates and splits."""
