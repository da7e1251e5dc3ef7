"""Witness for delay_widening."""

import torch


def program(a, b):
    return a.int() + b.int()


def example_inputs():
    return (torch.tensor([100], dtype=torch.int8), torch.tensor([100], dtype=torch.int8))
