"""Witness for fold_norm_into_conv."""

import torch


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x, weight, mean, scale, shift):
    return (torch.nn.functional.conv_transpose1d(x, weight) - mean) * scale + shift


def example_inputs():
    return (
        _randn(1, 2, 3, seed=0),
        _randn(2, 2, 2, seed=1),
        _randn(2, 1, seed=2),
        _randn(2, 1, seed=3),
        _randn(2, 1, seed=4),
    )
