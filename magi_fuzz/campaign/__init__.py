"""Spends a budget across workers. It runs in the parent process, which never imports torch."""
