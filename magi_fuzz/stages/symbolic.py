"""Stage `symbolic-trace`: what `torch.fx.symbolic_trace` makes of a module, with its layers as `call_module` nodes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch.fx import GraphModule
from torch.fx.passes.shape_prop import ShapeProp

from magi_fuzz.stages.weights import HoldsWeights


class SymbolicTrace(HoldsWeights):
    name, cost = "symbolic-trace", 15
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
