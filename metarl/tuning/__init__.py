"""Searching for settings: what may vary, what to try next, and what came of it."""
