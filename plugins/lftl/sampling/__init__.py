"""Query strategies, in NumPy."""
