"""Spends a budget across worker processes. Only `service`, `search` and `reduction` run in them, and import torch."""
