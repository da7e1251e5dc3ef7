"""A program file: two transformer layers. The pass beside it is wrong, and `check` cuts the model down to show how.

magi-fuzz check examples/transformer.py --pass examples/transformer.py:fold_scale --stage dynamo
"""

import operator

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS = 16, 2


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


def rotated(x, cos, sin):
    low, high = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-high, low], dim=-1) * sin


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([Norm(), Norm()])
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.gate, self.up, self.down = nn.Linear(WIDTH, 32), nn.Linear(WIDTH, 32), nn.Linear(32, WIDTH)

    def forward(self, x, cos, sin, mask):
        batch, length, _ = x.shape
        h = self.norms[0](x)
        q, k, v = (f(h).view(batch, length, HEADS, -1).transpose(1, 2) for f in (self.query, self.key, self.value))
        scores = rotated(q, cos, sin) @ rotated(k, cos, sin).transpose(-2, -1) * (WIDTH // HEADS) ** -0.5
        attended = scores.masked_fill(~mask, -torch.inf).softmax(-1) @ v
        x = x + self.out(attended.transpose(1, 2).reshape(batch, length, WIDTH))
        h = self.norms[1](x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h)) * 0.5


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Layer(), Layer()])

    def forward(self, x, angles):
        mask = torch.ones(x.size(1), x.size(1), dtype=torch.bool).tril()
        for layer in self.layers:
            x = layer(x, angles.cos(), angles.sin(), mask)
        return x


torch.manual_seed(0)
program = Model()


def example_inputs():
    return torch.randn(2, 6, WIDTH), torch.randn(6, WIDTH // HEADS)


def fold_scale(graph: torch.fx.Graph) -> None:
    """linear(x, w, b) * c  ->  linear(x, w * c, b), which forgets the bias."""
    for node in graph.find_nodes(op="call_function", target=operator.mul):
        linear, factor = node.args
        if getattr(linear, "target", None) is F.linear and isinstance(factor, float) and len(linear.users) == 1:
            with graph.inserting_before(linear):
                linear.update_arg(1, graph.call_function(operator.mul, (linear.args[1], factor)))
            node.replace_all_uses_with(linear)
            graph.erase_node(node)
