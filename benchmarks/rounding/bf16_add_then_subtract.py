"""Eager rounds x + y to bfloat16 and loses y; the fused kernel keeps float32 and recovers it."""

import torch


def program(x, y):
    return (x + y) - x


def example_inputs():
    return (
        torch.tensor([512.0, 1024.0, 300.0], dtype=torch.bfloat16),
        torch.tensor([1.0, 3.0, 0.5], dtype=torch.bfloat16),
    )
