"""The default load. What its agents return and do never depends on timing, so two runs can be compared."""
