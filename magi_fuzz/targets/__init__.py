"""Finds, loads and calls a user's pass."""
