"""One round: scoring and adapting, and the outputs and embeddings that they need."""
