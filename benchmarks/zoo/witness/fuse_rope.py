"""Witness and happy-path example for fuse_rope."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x, cos, sin):
    return x * cos + torch.cat([x[..., 1:], -x[..., :1]], dim=-1) * sin


def example_inputs():
    return (_randn(2, seed=0), _randn(2, seed=1), _randn(2, seed=2))


def benign(x, cos, sin):
    return x * cos + torch.cat([-x[..., 4:], x[..., :4]], dim=-1) * sin


def benign_inputs():
    return (_randn(2, 3, 8, seed=0), _randn(3, 8, seed=1).cos(), _randn(3, 8, seed=2).sin())
