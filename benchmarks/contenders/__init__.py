"""Each runs one agent in a process of its own, paced by the benchmark over its standard streams."""
