"""Witness for remove_dead_stores."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    x[0].fill_(1.0)
    x[1].zero_()
    return (x,)


def example_inputs():
    return (_randn(2, 3, seed=0),)
