"""Floor division keeps a column-major layout in eager and returns row-major compiled."""

import torch


def program(x, y):
    return x // y


def example_inputs():
    return (torch.arange(15.0).reshape(5, 3).t(), torch.full((3, 5), 2.0))
