"""Act on agents from outside a wake: start them, send to them, roll them back, and rotate their keys."""
