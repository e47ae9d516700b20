"""On the path of the workers until the deploy."""
