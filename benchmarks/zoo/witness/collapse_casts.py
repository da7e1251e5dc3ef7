"""Witness for collapse_casts."""

import torch


def program(x):
    return x.bfloat16().float()


def example_inputs():
    return (torch.tensor([1.003], dtype=torch.float16),)
