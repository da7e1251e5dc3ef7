"""Generators make valid programs by running each step as they choose it. They know nothing of passes or oracles."""
