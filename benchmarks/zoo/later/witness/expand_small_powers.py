"""Witness for expand_small_powers."""

import torch


def program(x):
    return x**2.0


def example_inputs():
    return (torch.tensor([2, 3]),)
