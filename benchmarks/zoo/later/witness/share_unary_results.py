"""Witness for share_unary_results."""

import torch


def program(x):
    return x.sin() * x.detach().sin()


def example_inputs():
    return (torch.tensor([0.5, 1.0], requires_grad=True),)
