"""Transformations that cannot change what a graph means."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.const_fold import split_const_subgraphs
from torch.fx.passes.split_module import split_module


def _with_unused_node(gm: GraphModule) -> GraphModule:
    """A faithful copy does not count as firing, and would never be run."""
    with gm.graph.inserting_before(gm.graph.output_node()):
        gm.graph.call_function(torch.ops.aten.zeros.default, ([1],))
    gm.recompile()
    return gm


def copied(gm: GraphModule) -> GraphModule:
    return _with_unused_node(GraphModule(gm, copy.deepcopy(gm.graph)))


def retraced(gm: GraphModule) -> GraphModule:
    return _with_unused_node(torch.fx.Transformer(gm).transform())


def split(gm: GraphModule) -> GraphModule:
    position = {node: index for index, node in enumerate(gm.graph.nodes)}
    return split_module(gm, gm, lambda node: position[node] // 4, keep_original_order=True)


def folded(gm: GraphModule) -> GraphModule:
    return split_const_subgraphs(gm, device_for_folded_attrs="cpu")


class _Wrapper(torch.nn.Module):
    def __init__(self, inner: GraphModule) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *inputs: Any) -> Any:
        return self.inner(*inputs)


def wrapped(gm: GraphModule) -> torch.nn.Module:
    return _Wrapper(gm)
