"""Witness for gather_before_cast."""

import torch


def program(x, index):
    return x.float().index_select(0, index)


def example_inputs():
    return (torch.tensor([1.0, 2.0], dtype=torch.float16), torch.tensor([1]))
