"""Many agents, with workers and clients in processes of their own. Each measure takes a fraction."""
