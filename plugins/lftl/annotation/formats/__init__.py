"""One file for each labelling tool's format."""
