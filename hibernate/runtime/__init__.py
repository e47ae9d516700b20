"""Run agents: load one, take it across its boundaries, and unload it. See docs/a-wake.md."""
