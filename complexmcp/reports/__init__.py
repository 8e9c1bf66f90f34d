"""Pictures, pages and exports of episodes."""
