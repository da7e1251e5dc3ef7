"""Witness for fuse_rope."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x, cos, sin):
    return x * cos + torch.cat([x[..., 1:], -x[..., :1]], dim=-1) * sin


def example_inputs():
    return (_randn(2, seed=0), _randn(2, seed=1), _randn(2, seed=2))
