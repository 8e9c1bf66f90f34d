"""Simulated time: a SimPy clock, an asyncio loop that runs on it, and a wall-time watchdog."""
