"""Witness for order_operands."""

import torch


def program(x):
    return x * x


def example_inputs():
    return (torch.tensor([2.0]),)
