"""Witness and happy-path example for merge_slices."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x[::2][1:]


def example_inputs():
    return (torch.arange(4.0),)


def benign(x):
    return x[:, 1:7][:, 2:5]


def benign_inputs():
    return (_randn(3, 8, seed=0),)
