"""The square overflows float16 in eager (inf); the fused float32 intermediate stays finite."""

import torch


def program(x):
    return (x * x) / x


def example_inputs():
    return (torch.tensor([300.0, 2.0, 1000.0], dtype=torch.float16),)
