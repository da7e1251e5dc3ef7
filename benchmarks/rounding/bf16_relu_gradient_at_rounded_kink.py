"""Eager rounds the relu input to exactly 0 in bfloat16 and compiled does not, so the gradient is 0 or 1."""

import torch


def program(x, y):
    return ((x + y) - y).relu()


def example_inputs():
    return (
        torch.tensor([0.5, 8.0], dtype=torch.bfloat16, requires_grad=True),
        torch.full((2,), 256.0, dtype=torch.bfloat16),
    )
