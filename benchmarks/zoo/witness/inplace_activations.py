"""Witness and happy-path example for inplace_activations."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    y = x * 2
    return y.relu() + y


def example_inputs():
    return (torch.tensor([-1.0]),)


def benign(x, y):
    return torch.relu(x + y)


def benign_inputs():
    return (_randn(3, 4, seed=0), _randn(3, 4, seed=1))
