"""Witness for inline_constant_operand."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x + torch.ones(2, 2)


def example_inputs():
    return (_randn(2, seed=0),)
