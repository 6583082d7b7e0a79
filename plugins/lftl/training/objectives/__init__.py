"""One file for each method of learning from unlabelled images."""
