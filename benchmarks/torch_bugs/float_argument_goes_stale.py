"""On the third call an eps derived from a float argument keeps the second call's value."""

import torch
import torch.nn.functional as F


def program(x, s):
    return F.layer_norm(x * s, (5,), eps=s + 0.5)


def example_inputs():
    return (torch.arange(15.0).reshape(3, 5), 9.0)


def earlier_calls():
    x, _ = example_inputs()
    return [(x, 0.5), (x, 2.0)]
