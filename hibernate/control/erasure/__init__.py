"""Find everything that is stored about a person, and erase it."""
