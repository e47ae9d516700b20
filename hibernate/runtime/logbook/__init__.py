"""Logbooks: a framework's threads and sessions, stored as agents that no worker runs. Start at `shelf.py`."""
