"""Pure functions, each with its equation. Returns and advantages are in `agents.returns`."""
