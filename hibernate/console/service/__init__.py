"""What the pages and the API both do for a caller, over the same code as the commands."""
