"""Witness for remove_full_slices."""

import torch

DYNAMIC = True


def program(x):
    return x[:4].neg()


def earlier_calls():
    return [(torch.arange(4.0),)]


def example_inputs():
    return (torch.arange(6.0),)
