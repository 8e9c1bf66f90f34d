"""A wind tunnel for tool-using agents."""
