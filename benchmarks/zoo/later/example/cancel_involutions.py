"""The happy path of cancel_involutions: it fires and is right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x.neg().neg() + 1


def example_inputs():
    return (_randn(3, seed=0),)
