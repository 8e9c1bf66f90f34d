"""Scenarios: their models, and reading them from files."""
