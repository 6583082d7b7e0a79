"""What a round needs from a checkpoint, its pool and the guide."""
