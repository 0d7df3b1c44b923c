"""Families whose rewards must be searched for, and then remembered."""
