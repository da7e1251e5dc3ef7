"""Witness for merge_slices."""

import torch


def program(x):
    return x[::2][1:]


def example_inputs():
    return (torch.arange(4.0),)
