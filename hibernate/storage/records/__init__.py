"""The redacted views of an agent that operators read, its audit trail, and the index of subjects."""
