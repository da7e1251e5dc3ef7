"""Adding a symbolic Python float with alpha=3: compiled ignores alpha."""

import torch

DYNAMIC = True


def program(x, step):
    return torch.add(x, step, alpha=3)


def example_inputs():
    return (torch.arange(15.0).reshape(3, 5), 0.5)
