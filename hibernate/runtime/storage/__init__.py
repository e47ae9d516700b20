"""Where one agent's bytes are, and the order in which they move. See docs/storage.md."""
