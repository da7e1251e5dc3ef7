"""Softmax rows sum to 1 give or take one ulp, so floor gives 0 or 1."""

import torch


def program(x):
    return x.softmax(1).sum(1).floor()


def example_inputs():
    return (torch.arange(640.0).sin().reshape(16, 40) * 3,)
