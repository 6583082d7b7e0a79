"""Which images are alike, and what that says about their classes."""
