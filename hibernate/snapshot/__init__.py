"""Objects to sealed chunks and back. No I/O."""
