"""Batches out to labelling tools, and their answers back in."""
