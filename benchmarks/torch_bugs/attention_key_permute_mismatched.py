"""Attention fusion treats a key permute that moves the head axis as a plain transpose."""

import torch


def program(q, k, v):
    scores = (q.transpose(1, 2) @ k.permute(0, 2, 3, 1)) * 0.5
    return scores.softmax(-1) @ v.transpose(1, 2)


def example_inputs():
    base = torch.arange(256.0).reshape(2, 4, 4, 8)
    return base.sin(), (base * 0.7).cos(), (base * 0.3).sin()
