"""Save an agent's stack and arguments, with what is needed to tell whether today's code still fits them."""
