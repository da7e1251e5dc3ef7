"""Witness and happy-path example for fuse_silu_and_mul."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    up, gate = x[..., :1], x[..., 1:]
    return gate * torch.sigmoid(gate) * up


def example_inputs():
    return (torch.tensor([1.0, -2.0]),)


def benign(x):
    gate, up = x[..., :4], x[..., 4:]
    return gate * torch.sigmoid(gate) * up


def benign_inputs():
    return (_randn(3, 8, seed=0),)
