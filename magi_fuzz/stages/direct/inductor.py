"""Direct graphs for Inductor's hooks: recorded under its decompositions, and then put through its own passes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes import joint_graph, post_grad, pre_grad
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import GraphModule

from magi_fuzz.program.data import Program
from magi_fuzz.stages.direct.dynamo import META_KEY, dynamo_graphs
from magi_fuzz.stages.direct.fakes import tracing_context
from magi_fuzz.stages.direct.functional import functional_graphs
from magi_fuzz.stages.direct.recorder import Decomposing
from magi_fuzz.stages.stage import DirectGraphs


class _Reached(BaseException):
    pass


def _stop(graph: torch.fx.Graph) -> None:
    raise _Reached


def _up_to(hook: str, passes: Callable[[], Any]) -> None:
    with config.patch({hook: _stop}), contextlib.suppress(_Reached):
        passes()


def _bring_to(hook: str, module: GraphModule, device: str, is_inference: bool) -> None:
    if hook.startswith("pre_grad"):
        inputs = [node.meta[META_KEY] for node in module.graph.find_nodes(op="placeholder")]
        _up_to(hook, lambda: pre_grad.pre_grad_passes(module, inputs))
    elif hook.startswith("joint"):
        _up_to(hook, lambda: joint_graph.joint_graph_passes(module))
    else:
        _up_to("joint_custom_post_pass", lambda: joint_graph.joint_graph_passes(module))
        stable_topological_sort(module.graph)
        post_grad.view_to_reshape(module)
        _up_to(hook, lambda: post_grad.post_grad_passes(module, is_inference))


def graphs_at(hook: str, program: Program, device: str) -> DirectGraphs:
    """A forward graph saves whatever its backward graph reads, where Inductor's partitioner would recompute some."""
    if hook.startswith("pre_grad"):
        graphs = dynamo_graphs(program, device)
    else:
        recorder = functools.partial(Decomposing, select_decomp_table())
        graphs = functional_graphs(program, device, recorder, is_joint=hook.startswith("joint"))
    with tracing_context(graphs.context):
        for module in graphs.modules:
            _bring_to(hook, module, device, is_inference=len(graphs.modules) == 1)
    return graphs
