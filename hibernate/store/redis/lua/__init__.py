"""One script for each transition. Each is atomic, and safe to run twice because replies get lost."""
