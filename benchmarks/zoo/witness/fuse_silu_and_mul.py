"""Witness for fuse_silu_and_mul."""

import torch


def program(x):
    up, gate = x[..., :1], x[..., 1:]
    return gate * torch.sigmoid(gate) * up


def example_inputs():
    return (torch.tensor([1.0, -2.0]),)
