"""Runs one case against one target and gives a verdict. Fuzzing, shrinking and replay all come through here."""
