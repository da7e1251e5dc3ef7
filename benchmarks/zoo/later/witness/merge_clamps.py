"""Witness for merge_clamps."""

import torch


def program(x):
    return x.clamp(max=1.0).clamp(min=2.0)


def example_inputs():
    return (torch.tensor([0.5, 3.0]),)
