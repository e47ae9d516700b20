"""The documents that are stored for an agent, and its state machine. No I/O."""
