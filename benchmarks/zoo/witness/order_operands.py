"""Witness and happy-path example for order_operands."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x * x


def example_inputs():
    return (torch.tensor([2.0]),)


def benign(x):
    return x.sin() + x


def benign_inputs():
    return (_randn(3, 4, seed=0),)
