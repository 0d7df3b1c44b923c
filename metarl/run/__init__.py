"""A run's settings, and what it keeps on disk."""
