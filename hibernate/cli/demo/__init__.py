"""`hibernate demo`: real workers, really killed, judged by ledgers outside the agents."""
