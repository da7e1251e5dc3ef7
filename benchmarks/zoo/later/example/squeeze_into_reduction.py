"""The happy path of squeeze_into_reduction: it fires and is right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x.sum(1, keepdim=True).squeeze(1)


def example_inputs():
    return (_randn(2, 3, seed=0),)
