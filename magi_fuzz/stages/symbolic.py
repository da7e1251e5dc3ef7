"""Stage `symbolic-trace`: what `torch.fx.symbolic_trace` makes of a module, with its layers as `call_module` nodes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch.fx import GraphModule
from torch.fx.node import map_aggregate
from torch.fx.passes.shape_prop import ShapeProp, _extract_tensor_metadata

from magi_fuzz.oracles.observation import Cotangent, Observation, observe
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import BUFFER
from magi_fuzz.program.snapshot import Row, Snapshot
from magi_fuzz.program.tensors import duplicate, materialise
from magi_fuzz.stages.stage import DirectGraphs, NeedsRealCapture, as_module, has_one_layout
from magi_fuzz.stages.weights import HoldsWeights


def _note_type(row: Row, result: Any) -> None:
    """As ShapeProp does."""
    row.node.meta["type"] = type(result)
    if any(map(torch.is_tensor, result if isinstance(result, tuple | list) else [result])):
        row.node.meta["tensor_meta"] = map_aggregate(
            result, lambda x: _extract_tensor_metadata(x) if torch.is_tensor(x) else x
        )


class SymbolicTrace(HoldsWeights):
    name, capture_every, cost = "symbolic-trace", 50, 8
    captures_cheaply = is_imitated = True
    generator_options: ClassVar[Mapping[str, Any]] = {"control_flow": False}
    # It turns `x += y` into `x + y`, and works out at once whatever is computed from buffers alone.
    follows_eager = has_symbolic_sizes = False

    def capture(self, model: Any, inputs: Any, dynamic: bool) -> tuple[GraphModule, Callable[[Any], bool]]:
        module = torch.fx.symbolic_trace(model)
        module.training = getattr(model, "training", False)
        # Users run ShapeProp for the passes that need it. Here it gets a copy, since a run may write to buffers.
        ShapeProp(twin := copy.deepcopy(module)).propagate(*copy.deepcopy(inputs))
        for node, measured in zip(module.graph.nodes, twin.graph.nodes, strict=True):
            node.meta.update(measured.meta)
        module.meta["example_inputs"] = inputs
        return module, lambda others: True

    def build(self, program: Program, device: str) -> DirectGraphs:
        """Traced as ever, but with no copy of the model, and run only once for its metadata."""
        if not has_one_layout(program) or program.is_training or any(step.augments for step in program.steps):
            raise NeedsRealCapture
        named = dict(zip(program.parameters, materialise(program.calls[0], device), strict=True))
        if program.mutates and any(spec.role == BUFFER for spec in program.state.values()):
            raise NeedsRealCapture
        model = program.module_maker(device)(named) if program.is_module else program.function(device)
        graph = (tracer := torch.fx.Tracer()).trace(model)
        module = as_module(graph, tracer.root)
        module.training, positions = False, [at for at, name in enumerate(named) if name not in program.state]
        inputs = [each.detach() for name, each in named.items() if name not in program.state]
        module.meta["example_inputs"] = tuple(duplicate(inputs))
        Snapshot(module, self.meta_key)(*inputs, watch=_note_type)

        def run(graphs: Sequence[Callable[..., Any]], arguments: Sequence[Any], make: Cotangent) -> Observation:
            return observe(lambda *given: graphs[0](*[given[at] for at in positions]), arguments, make)

        return DirectGraphs([module], run)
