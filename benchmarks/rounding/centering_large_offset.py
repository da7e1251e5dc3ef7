"""Subtracting a mean near 1e5 exposes its last-bit difference, which depends on summation order."""

import torch


def program(x):
    return x - x.mean(1, keepdim=True)


def example_inputs():
    return (1e5 + torch.arange(1200.0).sin().reshape(4, 300),)
