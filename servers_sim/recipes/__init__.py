"""Task recipes, grouped by the line of work that they belong to."""
