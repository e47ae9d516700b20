"""The decorators and awaitables that an agent's code uses."""
