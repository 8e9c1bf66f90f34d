"""Simulated servers: their tools, their records and their health."""
