"""Witness for drop_contiguous."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x.t().contiguous().neg()


def example_inputs():
    return (_randn(2, 2, seed=0),)
