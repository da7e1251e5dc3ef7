"""Witness and happy-path example for collapse_casts."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x.bfloat16().float()


def example_inputs():
    return (torch.tensor([1.003], dtype=torch.float16),)


def benign(x):
    return x.float().half()


def benign_inputs():
    return (_randn(3, 4, seed=0).half(),)
