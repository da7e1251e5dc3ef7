"""Graphs for measuring the built-in passes: two small models, and long chains on which each pass fires throughout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx import GraphModule, symbolic_trace
from torch.fx.passes.fake_tensor_prop import FakeTensorProp


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        parts = self.qkv(self.norms[0](x)).chunk(3, dim=-1)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        future = torch.ones(length, length, dtype=torch.bool).triu(1)
        weights = (q @ k.transpose(-2, -1) / (width // self.heads) ** 0.5).masked_fill(future, -torch.inf).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).contiguous().view(batch, length, width))
        return x + self.mlp(self.norms[1](x))


class Convolutional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.norm, self.head = nn.BatchNorm2d(8), nn.Linear(8, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.norm(self.first(x)).relu(), 2)
        x = (x + self.second(x)).relu()
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


def models() -> dict[str, tuple[nn.Module, Tensor]]:
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(0)
        transformer = nn.Sequential(nn.Embedding(50, 32), Block(32, 4), Block(32, 4), nn.Linear(32, 50))
        return {
            "transformer": (transformer.eval(), torch.randint(50, (2, 7))),
            "CNN": (Convolutional().eval(), torch.randn(2, 3, 16, 16)),
        }


# Each takes the value so far, an input, and a list for more results.
def _items(x: Any, s: Any, results: list[Any]) -> Any:
    return x * (s.item() + 1)


def _sizes(x: Any, s: Any, results: list[Any]) -> Any:
    results.append(x.size())  # every query then moves to the end of the whole chain
    return x.relu()


def _constants(x: Any, s: Any, results: list[Any]) -> Any:
    return x + s.new_ones(3).unsqueeze(0).expand(2, 3)


def _reshapes(x: Any, s: Any, results: list[Any]) -> Any:
    x = x.view(2, 3).view(6).view(3, 2).relu().view(2, 3)
    return x + x.t().contiguous().sum()


# pass: (one link of its chain, the nodes in a link)
_LINKS: dict[str, tuple[Callable[..., Any], int]] = {
    "remove-item": (_items, 3),
    "defer-size-check": (_sizes, 2),
    "constant-folding": (_constants, 4),
    "reshape-remove": (_reshapes, 9),
}


def chain(name: str, nodes: int) -> GraphModule:
    link, length = _LINKS[name]

    def program(x: Any, s: Any) -> Any:
        results: list[Any] = []
        for _ in range(nodes // length):
            x = link(x, s, results)
        return x, *results

    module = symbolic_trace(program)
    mode = torch._subclasses.FakeTensorMode(shape_env=torch.fx.experimental.symbolic_shapes.ShapeEnv())
    inputs = (mode.from_tensor(given, static_shapes=True) for given in (torch.ones(2, 3), torch.ones(1).char()))
    FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)
    for node in module.graph.nodes:  # as Dynamo names it, since the calls are not ATen's
        node.meta["example_value"] = node.meta.pop("val", None)
    return module
