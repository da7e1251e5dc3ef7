"""Witness for resolve_view_shapes."""

import torch

DYNAMIC = True


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x):
    return x.view(-1)


def earlier_calls():
    return [(_randn(2, 3, seed=0),)]


def example_inputs():
    return (_randn(4, 3, seed=0),)
