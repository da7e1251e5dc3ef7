"""cat promotes mixed dtypes; removing cat+split skips the promotion."""

import torch


def program(a, b):
    left, right = torch.cat([a, b], 1).split([2, 5], 1)
    return left * 100, right + 1


def example_inputs():
    return (torch.full((3, 2), 100, dtype=torch.int8), torch.arange(15.0).reshape(3, 5))
