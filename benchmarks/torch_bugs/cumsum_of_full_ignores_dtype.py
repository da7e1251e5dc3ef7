"""cumsum(dtype=float64) of a constant comes back in another dtype."""

import torch


def program(x):
    return torch.full((5,), 2.0).cumsum(0, dtype=torch.float64) + x


def example_inputs():
    return (torch.ones(5),)
