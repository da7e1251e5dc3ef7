"""The happy path of fuse_attention: it fires and is right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(q, k, v, bias):
    return (q @ k.transpose(-2, -1) * 0.5 + bias).softmax(-1) @ v


def example_inputs():
    return (_randn(2, 3, 4, seed=0), _randn(2, 3, 4, seed=1), _randn(2, 3, 4, seed=2), _randn(2, 3, 3, seed=3))
