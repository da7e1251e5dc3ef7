"""The happy path of remove_dead_code: both variants fire and are right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    x.exp().sum()
    return x.relu()


def example_inputs():
    return (_randn(3, 4, seed=0),)
