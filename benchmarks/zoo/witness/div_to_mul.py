"""Witness for div_to_mul."""

import torch


def program(x):
    return torch.div(x, 2, rounding_mode="floor")


def example_inputs():
    return (torch.tensor([3.0]),)
