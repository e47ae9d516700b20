"""Each module has a sleeper, a `Client` (see ../client.py) and, when run, a worker.

A sleeper waits for a signal, marks "woke", runs one durable step that marks "stepped", and waits again.
"""
