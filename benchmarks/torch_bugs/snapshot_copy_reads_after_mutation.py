"""The backup should hold the old values; compiled writes the already doubled ones into it."""

import torch


def program(backup, live):
    backup[0:] = live[0:]
    live.mul_(2)
    return live.sum()


def example_inputs():
    return (torch.zeros(3, 5), torch.arange(15.0).reshape(3, 5))
