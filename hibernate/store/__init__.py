"""Redis, the wake queue, and the durable store. Bytes only."""
