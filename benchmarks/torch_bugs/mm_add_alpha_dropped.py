"""Fusing add(bias, mm, alpha=3) into addmm loses alpha."""

import torch


def program(bias, a, b):
    return torch.add(bias, a @ b, alpha=3)


def example_inputs():
    return (torch.ones(3, 2), torch.arange(15.0).reshape(3, 5), torch.arange(10.0).reshape(5, 2))
