"""Encryption keys: the user's, and the inner keys that those wrap."""
