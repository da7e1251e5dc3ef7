"""Witness for absorb_negation."""

import torch


def program(x):
    return -x + 1


def example_inputs():
    return (torch.tensor([2.0]),)
