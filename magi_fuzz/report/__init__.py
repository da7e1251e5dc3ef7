"""Tells the result: on the terminal, and as JSON."""
