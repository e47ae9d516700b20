"""How the notes of one namespace are stored: a head, replaced by conditional PUT, that lists sealed pages."""
