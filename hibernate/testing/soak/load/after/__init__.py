"""The folder that the deploy puts first on the workers' path."""
