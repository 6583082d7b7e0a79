"""Training and inference, in torch."""
