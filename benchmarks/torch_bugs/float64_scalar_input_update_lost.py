"""An in-place update of a 0-d float64 input is silently dropped when compiled."""

import torch


def program(x, total):
    total.add_(10)
    return x * 2


def example_inputs():
    return (torch.arange(15.0).reshape(3, 5), torch.tensor(2.0, dtype=torch.float64))
