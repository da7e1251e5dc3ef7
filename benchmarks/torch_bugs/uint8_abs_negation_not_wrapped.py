"""Negating abs of uint8 should wrap modulo 256; compiled sums negative numbers."""

import torch


def program(x):
    y = x.abs().neg()
    return torch.cat([y, y]).sum()


def example_inputs():
    return (torch.tensor([3, 130, 250], dtype=torch.uint8),)
