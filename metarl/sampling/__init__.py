"""Playing episodes: in this process, in workers or on Ray."""
