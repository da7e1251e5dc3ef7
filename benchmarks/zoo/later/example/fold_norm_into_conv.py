"""The happy path of fold_norm_into_conv: it fires and is right."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x, weight, mean, scale, shift):
    return (torch.nn.functional.conv1d(x, weight) - mean) * scale + shift


def example_inputs():
    return (
        _randn(1, 2, 5, seed=0),
        _randn(3, 2, 2, seed=1),
        _randn(3, 1, seed=2),
        _randn(3, 1, seed=3),
        _randn(3, 1, seed=4),
    )
