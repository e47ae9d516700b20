"""`hibernate soak`: weeks of agents on real servers, under faults, judged by outside evidence."""
