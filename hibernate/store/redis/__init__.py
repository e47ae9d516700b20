"""Redis: leases, the wake queue, commits and the index of agents."""
