"""How much our redaction leaves readable, how much else it masks, and how fast it is, beside Presidio."""
