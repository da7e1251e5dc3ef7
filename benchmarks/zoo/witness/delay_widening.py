"""Witness and happy-path example for delay_widening."""

import torch


def program(a, b):
    return a.int() + b.int()


def example_inputs():
    return (torch.tensor([100], dtype=torch.int8), torch.tensor([100], dtype=torch.int8))


def benign(a, b):
    return torch.maximum(a.long(), b.long())


def benign_inputs():
    return (torch.tensor([1, 5, -3], dtype=torch.int32), torch.tensor([4, 2, 0], dtype=torch.int32))
