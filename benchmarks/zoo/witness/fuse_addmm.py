"""Witness for fuse_addmm."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(a, b, bias):
    return torch.add(a @ b, bias, alpha=2)


def example_inputs():
    return (_randn(2, 2, seed=0), _randn(2, 2, seed=1), _randn(2, seed=2))
