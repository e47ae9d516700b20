"""An agent's objects in the store, and the order in which they are written. See docs/storage.md."""
