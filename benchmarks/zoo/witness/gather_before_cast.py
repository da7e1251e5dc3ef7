"""Witness and happy-path example for gather_before_cast."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x, index):
    return x.float().index_select(0, index)


def example_inputs():
    return (torch.tensor([1.0, 2.0], dtype=torch.float16), torch.tensor([1]))


def benign(x, index):
    return x.to(torch.float32, copy=True).index_select(0, index)


def benign_inputs():
    return (_randn(5, 4, seed=0), torch.tensor([3, 0]))
