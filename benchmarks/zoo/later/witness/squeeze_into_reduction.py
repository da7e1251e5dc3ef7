"""Witness for squeeze_into_reduction."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x.sum((0, 1), keepdim=True).squeeze(0)


def example_inputs():
    return (_randn(2, 3, seed=0),)
