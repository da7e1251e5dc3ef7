"""Witness for inplace_activations."""

import torch


def program(x):
    y = x * 2
    return y.relu() + y


def example_inputs():
    return (torch.tensor([-1.0]),)
