"""-0.0 + 0.0 is +0.0 in eager; compiled removes the add, so the reciprocal is -inf instead of +inf."""

import torch


def program(x):
    return 1.0 / (x + torch.zeros(3))


def example_inputs():
    return (torch.tensor([-0.0, 2.0, 0.0]),)
