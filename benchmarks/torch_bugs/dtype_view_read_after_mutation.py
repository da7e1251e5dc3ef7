"""A value computed from a dtype view of the input sees a write that happens later."""

import torch


def program(x):
    halves = x.view(torch.int16) + 3
    halves.mul_(2)
    x[:, 1:3] = 9
    return halves.view(torch.int32)


def example_inputs():
    return (torch.arange(15, dtype=torch.int32).reshape(3, 5),)
