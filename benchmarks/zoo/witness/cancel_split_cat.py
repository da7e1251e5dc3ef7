"""Witness for cancel_split_cat."""

import torch


def program(x):
    first, second = x.split(1)
    return torch.cat([second, first])


def example_inputs():
    return (torch.tensor([1.0, 2.0]),)
