"""The folder that is on the workers' path from the start."""
