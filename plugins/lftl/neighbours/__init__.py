"""Which images are alike, and what that says about their classes. NumPy and SciPy only."""
