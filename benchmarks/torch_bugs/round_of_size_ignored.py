"""round(size, -1) on a symbolic size is skipped, so the output has another length."""

import torch

DYNAMIC = True


def program(x):
    return x[: round(x.shape[0], -1)] + 1


def example_inputs():
    return (torch.arange(13.0),)
