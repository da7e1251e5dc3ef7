"""Oracles decide whether two runs, or two graphs, differ in a way that counts as a fault."""
