"""Say which languages are covered, which of them a text has, and what of it is in none."""
