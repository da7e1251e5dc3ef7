"""Witness and happy-path example for div_to_mul."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return torch.div(x, 2, rounding_mode="floor")


def example_inputs():
    return (torch.tensor([3.0]),)


def benign(x):
    return x / 8


def benign_inputs():
    return (_randn(3, 4, seed=0),)
