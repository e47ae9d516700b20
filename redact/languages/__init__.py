"""Read text that is not English."""
