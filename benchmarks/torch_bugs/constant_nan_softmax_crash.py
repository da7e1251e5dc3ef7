"""A constant that evaluates to NaN crashes the compiler when it reaches a max; eager runs."""

import torch


def program(x):
    bad = torch.full((3, 5), 0.5).acosh()
    return x + bad.softmax(1)


def example_inputs():
    return (torch.arange(15.0).reshape(3, 5),)
