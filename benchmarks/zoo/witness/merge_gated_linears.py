"""Witness for merge_gated_linears."""

import torch
import torch.nn.functional as F


def _randn(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def program(x, w_gate, w_up, b_up):
    return F.silu(F.linear(x, w_gate)) * F.linear(x, w_up, b_up)


def example_inputs():
    return (_randn(2, 2, seed=0), _randn(2, 2, seed=1), _randn(2, 2, seed=2), _randn(2, seed=3))
