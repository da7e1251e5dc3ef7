"""Witness for fuse_softmax."""

import torch


def program(x):
    e = (x - x.amax(1, keepdim=True)).exp()
    return e / e.sum(1)


def example_inputs():
    return (torch.tensor([[0.0, 1.0], [0.0, 3.0]]),)
