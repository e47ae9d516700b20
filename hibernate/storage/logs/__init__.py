"""How a framework's threads and sessions are stored: as agents that no worker runs."""
