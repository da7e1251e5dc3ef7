"""x * 0 is folded to zeros although x holds NaN and inf."""

import torch


def program(x):
    return x * 0


def example_inputs():
    return (torch.tensor([1.0, float("nan"), float("inf"), 3.0]),)
