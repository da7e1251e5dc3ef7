"""Saved findings: their format, their folder and their repro scripts."""
