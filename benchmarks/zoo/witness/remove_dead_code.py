"""Witness and happy-path example for remove_dead_code."""

import torch
import torch.nn.functional as F


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    F.relu(x, inplace=True)
    return x.sum()


def example_inputs():
    return (torch.tensor([-1.0, 2.0]),)


def benign(x):
    x.exp().sum()
    return x.relu()


def benign_inputs():
    return (_randn(3, 4, seed=0),)
