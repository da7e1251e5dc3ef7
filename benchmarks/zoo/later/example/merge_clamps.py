"""The happy path of merge_clamps: it fires and is right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x.clamp(min=-1.0).clamp(max=1.0)


def example_inputs():
    return (_randn(2, 3, seed=0),)
