"""Access to Redis, the wake queue and the durable store. This package handles only bytes."""
