"""Witness and happy-path example for absorb_negation."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return -x + 1


def example_inputs():
    return (torch.tensor([2.0]),)


def benign(a, b):
    return a + (-b)


def benign_inputs():
    return (_randn(3, 4, seed=0), _randn(3, 4, seed=1))
