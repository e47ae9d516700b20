"""What every boundary goes through: it is saved, ordered against a replay, and let through the gate."""
