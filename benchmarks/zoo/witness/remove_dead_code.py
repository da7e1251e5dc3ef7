"""Witness for remove_dead_code."""

import torch
import torch.nn.functional as F


def program(x):
    F.relu(x, inplace=True)
    return x.sum()


def example_inputs():
    return (torch.tensor([-1.0, 2.0]),)
