"""The gradient of amax over a fused bfloat16 expression is finite in eager and NaN compiled."""

import torch


def program(x, y):
    return (x * y + x).amax(1)


def example_inputs():
    base = torch.arange(200.0).reshape(10, 20)
    return base.sin().bfloat16().requires_grad_(), (base * 0.7).cos().bfloat16().requires_grad_()
