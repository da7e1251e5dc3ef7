"""Witness and happy-path example for fuse_softmax."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    e = (x - x.amax(1, keepdim=True)).exp()
    return e / e.sum(1)


def example_inputs():
    return (torch.tensor([[0.0, 1.0], [0.0, 3.0]]),)


def benign(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)


def benign_inputs():
    return (_randn(3, 8, seed=0),)
