"""Spends a budget across worker processes. `service`, `planning`, `search` and `reduction` run in them, with torch."""
