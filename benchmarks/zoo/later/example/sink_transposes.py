"""The happy path of sink_transposes: it fires and is right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(a, b):
    return (a.t() @ b.t()).sum(1)


def example_inputs():
    return (_randn(3, 2, seed=0), _randn(4, 3, seed=1))
