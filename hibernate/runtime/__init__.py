"""One wake of one agent: boundaries, tools, waits and the journal."""
