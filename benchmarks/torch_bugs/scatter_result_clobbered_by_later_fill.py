"""A functional scatter result is placed in the input's buffer, so a later fill of the input overwrites it."""

import torch


def program(x, row):
    patched = torch.select_scatter(x, row, 0, 1)
    x.fill_(7.0)
    return patched


def example_inputs():
    return (torch.arange(15.0).reshape(3, 5), -torch.ones(5))
