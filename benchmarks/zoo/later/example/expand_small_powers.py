"""The happy path of expand_small_powers: it fires and is right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x**2


def example_inputs():
    return (_randn(3, seed=0),)
