"""Checkpoints and caches, in HDF5."""
