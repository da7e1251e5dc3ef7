"""Transformations that cannot change what a graph means."""

from __future__ import annotations

import copy
from collections import Counter
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.const_fold import split_const_subgraphs
from torch.fx.passes.split_module import split_module

from magi_fuzz.passes.metadata import is_contiguous, is_tensor
from magi_fuzz.passes.mutations import storage_of, written_by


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
    """Only where it is sound.

    It drops a method that writes as dead code, and turns each constant, even a number or a tuple, into a dense tensor.
    """
    if any(written_by(node) for node in gm.graph.nodes if node.target is not torch.ops.aten.copy_.default):
        return _with_unused_node(gm)
    outputs = gm.graph.output_node().all_input_nodes
    shared = {storage for storage, count in Counter(map(storage_of, outputs)).items() if count > 1}

    def is_left_alone(node: Node) -> bool:
        return storage_of(node) in shared or not (is_tensor(node) and is_contiguous(node))

    return split_const_subgraphs(gm, is_left_alone, device_for_folded_attrs="cpu")


class _Wrapper(torch.nn.Module):
    def __init__(self, inner: GraphModule) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *inputs: Any) -> Any:
        return self.inner(*inputs)


def wrapped(gm: GraphModule) -> torch.nn.Module:
    return _Wrapper(gm)
