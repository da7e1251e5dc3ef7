"""Large terms cancel, so the float32 sum depends on the order of accumulation."""

import torch


def program(x):
    return x.sum()


def example_inputs():
    big = (torch.arange(500.0) * 1.3).sin() * 1e6
    return (torch.cat([big, torch.ones(3), -big.flip(0)]),)
