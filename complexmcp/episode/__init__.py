"""One episode: setting it up, playing it, and its record."""
