"""What the stages share whose passes are given a model's weights. Repro scripts copy this, so it needs only torch.

Such a pass may add, drop and rewrite weights, so its graph keeps a copy of its own. What a call writes to a buffer is
then carried back to the model's buffer of that name, where the oracles see it.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from magi_fuzz.program.tensors import is_plain_tensor
from magi_fuzz.stages.pipeline import Compiler
from magi_fuzz.stages.stage import GraphTransform, Stage


def with_buffers(graph: Any, run: Any) -> Any:
    """Each call starts from the same buffers, and also returns those that it changed."""
    named = [(getattr(each, "first_name", name), each) for name, each in graph.named_buffers() if is_plain_tensor(each)]
    buffers = [(name, each, each.detach().clone()) for name, each in named]

    def changed() -> Any:
        return [
            (name, each, old) for name, each, old in buffers if ((each != old) & ((each == each) | (old == old))).any()
        ]

    def call(*inputs: Any) -> Any:
        for _, each, old in changed():
            each.data.copy_(old)
        for each in (each for _, each, _ in buffers if each.grad_fn):
            each.detach_()
        return run(*inputs), {name: each for name, each, _ in changed()}

    return call


def frozen(module: GraphModule) -> GraphModule:
    """A weight that a pass makes requires a gradient, unless the pass takes care."""
    for each in (*module.parameters(), *module.buffers()):
        _ = each.detach_() if each.grad_fn else each.requires_grad_(False)
    return module


def private_copy(model: Any) -> Any:
    if not isinstance(model, torch.nn.Module):
        return model
    model = copy.deepcopy(model)
    for name, each in model.named_buffers():
        each.first_name = name  # it goes with the buffer if a pass moves or copies that
    return model


def layouts_of(inputs: Any, dynamic: bool) -> str:
    """A capture assumes the layouts that it saw, and that a symbolic size is at least 2, but checks neither."""

    def layout(x: Any) -> Any:
        return [min(size, 2) if dynamic else size for size in x.shape], x.dtype, x.is_contiguous() or x.stride()

    return str([layout(x) if isinstance(x, torch.Tensor) else x for x in torch.utils._pytree.tree_leaves(inputs)])


class HoldsWeights(Stage):
    holds_weights = compiles_afresh = True
    # Whether one capture serves several sizes.
    has_symbolic_sizes = True

    @abstractmethod
    def capture(self, model: Any, inputs: Any, dynamic: bool) -> tuple[GraphModule, Callable[[Any], bool]]:
        """The graph of a function or module, and a test of whether it holds for other inputs."""

    def as_graph_takes(self, inputs: Any) -> Any:
        return inputs

    def standalone(self, module: GraphModule) -> GraphModule:
        return frozen(module)

    def runner(self, graph: Any) -> Any:
        return with_buffers(graph, graph)

    def hook(self, compiler: Compiler) -> Compiler:
        return compiler

    def rewriting(self, rewrite: GraphTransform, compiler: Compiler) -> Compiler:
        def backend(module: Any, example_inputs: Any) -> Any:
            run = compiler(module := self.standalone(rewrite(module)), example_inputs)
            return with_buffers(run if hasattr(run, "named_buffers") else module, run)

        return backend

    def trace(self, function: Callable[..., Any], backend: Compiler, dynamic: bool, whole: bool) -> Callable[..., Any]:
        """As `torch.compile` does, it captures on the first call, and again for a call that no capture accepts."""
        captures: dict[str, Any] = {}

        def call(*inputs: Any) -> Any:
            model = function
            if inputs and isinstance(inputs[0], torch.nn.Module):  # the function only calls it
                model, inputs = inputs[0], inputs[1:]
            key = layouts_of(inputs, dynamic and self.has_symbolic_sizes)
            if key not in captures or not captures[key][1](inputs):
                examples = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, inputs)
                module, accepts = self.capture(private_copy(model), copy.deepcopy(examples), dynamic)
                fakes = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
                with torch._guards.tracing(torch._guards.TracingContext(torch._guards.detect_fake_mode(fakes))):
                    captures[key] = backend(module, fakes), accepts
            outputs, written = captures[key][0](*self.as_graph_takes(inputs))
            for name, each in model.named_buffers() if isinstance(model, torch.nn.Module) else ():
                if name in written:
                    each.copy_(written[name].detach())
            return outputs

        return call
