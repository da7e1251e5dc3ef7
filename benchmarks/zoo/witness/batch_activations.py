"""Witness for batch_activations."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(a, b):
    return torch.cat([a.relu(), b.neg().relu()])


def example_inputs():
    return (_randn(2, seed=0), _randn(2, seed=1))
