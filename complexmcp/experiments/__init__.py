"""Many episodes: sweeps and their statistics."""
