"""Witness and happy-path example for cancel_split_cat."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    first, second = x.split(1)
    return torch.cat([second, first])


def example_inputs():
    return (torch.tensor([1.0, 2.0]),)


def benign(x):
    return torch.cat(x.split([2, 4], dim=1), dim=1).relu()


def benign_inputs():
    return (_randn(3, 6, seed=0),)
