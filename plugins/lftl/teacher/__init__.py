"""The teacher: pseudo-labels for a pool, from experts whose trust is measured."""
