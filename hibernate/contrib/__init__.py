"""Adapters for other frameworks, each behind an extra of its own. The core imports none of them."""
