"""A run's settings, its training and watching, and many runs at once."""
