"""What the deploy puts first on their path."""
