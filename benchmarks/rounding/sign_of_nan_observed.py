"""The sign bit of a generated NaN is unspecified; copysign makes it visible."""

import torch


def program(x):
    return torch.ones_like(x).copysign(x.sqrt())


def example_inputs():
    return (-torch.arange(1.0, 20.0),)
