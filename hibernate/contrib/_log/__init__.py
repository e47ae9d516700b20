"""Read and write a framework's threads and sessions. Start at `cache.py`."""
