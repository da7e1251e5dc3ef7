"""The happy path of remove_dead_stores: it fires and is right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    x.fill_(1.0)
    x.zero_()
    return x + 1


def example_inputs():
    return (_randn(2, 3, seed=0),)
