"""Pools, image decoding and label files."""
