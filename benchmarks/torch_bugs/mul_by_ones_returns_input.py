"""Eager returns a fresh tensor; compiled returns the input's own storage."""

import torch


def program(x):
    return x * torch.ones_like(x)


def example_inputs():
    return (torch.arange(15.0).reshape(3, 5),)
