"""Witness and happy-path example for remove_full_slices."""

import torch

DYNAMIC = True


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x[:4].neg()


def example_inputs():
    return (torch.arange(4.0),)


def other_inputs():
    return (torch.arange(6.0),)


def benign(x):
    return x[0:4].relu()


def benign_inputs():
    return (_randn(4, 3, seed=0),)
