"""Choose between the two routes, and put a graph on the CUDA one.

Graphs are traced on the host, so aliasing, mutation and autograd are settled with the tensors that will really be
there. The CUDA route then relabels the ATen graph as `cuda:0`. The host route leaves it alone, and Inductor writes
Triton with its CPU heuristics.
"""

import contextlib
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map

from magi_fuzz.program.snapshot import graph_modules

_CUDA = torch.device("cuda", 0)

# Inductor lays out a convolution's tensors for cuDNN, and the others name CPU libraries.
_HOST_ONLY_OP_NAMES = ("convolution", "mkldnn", "_for_cpu")


def means_the_same_on_cuda(gm: GraphModule, fake_mode: FakeTensorMode) -> bool:
    """Whether each op gives the same sizes, strides and dtypes on both devices, as the host will run ATen's kernels."""
    shapes = fake_mode.shape_env
    # Running an op again can mint a symbol for a data-dependent size, which Inductor would expect some node to bind.
    with shapes.ignore_fresh_unbacked_symbols() if shapes else contextlib.nullcontext():
        for module in graph_modules(gm):
            if module is not gm and _constant_nodes(module):
                return False
            for node in module.graph.nodes:
                # Saving the generator's state would ask the driver for it.
                if "rng_state" in str(node.target):
                    return False
                if isinstance(node.target, OpOverload) and not _op_agrees(node, node.target, fake_mode):
                    return False
    return True


def keep_python_floats_on_host(gm: GraphModule) -> None:
    """Dynamo returns a float as a CPU tensor on any device, so Triton's float32 arithmetic must not compute it."""
    for node in gm.graph.find_nodes(op="call_function", target=torch.ops.aten.scalar_tensor.default):
        if isinstance(node.args[0], Node) and all(user.op == "output" for user in node.users):
            node.meta["should_fallback"] = True


def move_to_cuda(
    gm: GraphModule, inputs: Sequence[Any], fake_mode: FakeTensorMode
) -> tuple[list[Any], list[torch.Tensor]]:
    """Relabel `gm` in place. Return its new example inputs, and the constants that each call must append."""
    constants, examples = _lift_constants(gm, fake_mode)
    for module in graph_modules(gm):
        for node in module.graph.nodes:
            if isinstance(node.target, OpOverload) and "should_fallback" not in node.meta:
                node.args, node.kwargs = _arguments_on_cuda(node, node.target)
            # Inductor works out the other values again, but only in the outermost graph.
            if "val" in node.meta and (module is not gm or node.op == "placeholder"):
                node.meta["val"] = _on_cuda(node.meta["val"], fake_mode)
        module.recompile()
    return _on_cuda([*inputs, *examples], fake_mode), constants


def _op_agrees(node: Node, op: OpOverload, fake_mode: FakeTensorMode) -> bool:
    if any(name in op.name() for name in _HOST_ONLY_OP_NAMES):
        return False
    if op.is_view or torch.Tag.pointwise in op.tags:
        return True
    # Running these again would mint new symbols, repeat an assertion or change a value that the graph shares.
    if node.meta.get("unbacked_bindings") or node.meta.get("val") is None or op._schema.is_mutable:
        return True
    try:
        args, kwargs = map_arg(_arguments_on_cuda(node, op), lambda used: _on_cuda(used.meta["val"], fake_mode))
        with fake_mode, torch.no_grad():
            on_cuda = _layouts(op(*args, **kwargs))
            if on_cuda == _layouts(node.meta["val"]):
                return True
            # The recorded value may merely be stale.
            args, kwargs = map_arg((node.args, node.kwargs), lambda used: used.meta["val"])
            return on_cuda == _layouts(op(*args, **kwargs))
    except Exception:
        return False


def _layouts(values: object) -> list[object]:
    # Symbolic sizes are compared as text, because == on them adds guards.
    def layout(tensor: torch.Tensor) -> list[tuple[str, str]]:
        pairs = zip(map(str, tensor.shape), map(str, tensor.stride()), strict=True)
        return [(size, stride) for size, stride in pairs if size != "1"]

    return [(value.dtype, layout(value)) for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _arguments_on_cuda(node: Node, op: OpOverload) -> Any:
    args = tuple(_CUDA if isinstance(argument, torch.device) else argument for argument in node.args)
    kwargs = dict(node.kwargs)
    if any(argument.name == "device" and argument.kwarg_only for argument in op._schema.arguments):
        kwargs["device"] = _CUDA
    return args, kwargs


def _on_cuda(values: Any, fake_mode: FakeTensorMode) -> Any:
    def relabel(value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return value
        # An alias, because the original still describes the host tensor to AOTAutograd.
        with fake_mode:
            alias: Any = (value if isinstance(value, FakeTensor) else fake_mode.from_tensor(value)).detach()
        alias.fake_device = _CUDA
        alias.constant = None
        return alias

    return tree_map(relabel, values)


def _lift_constants(gm: GraphModule, fake_mode: FakeTensorMode) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Turn tensor attributes into trailing inputs: they hold real data, which cannot be relabelled."""
    constants: list[torch.Tensor] = []
    examples = []
    for node in _constant_nodes(gm):
        constant = attrgetter(str(node.target))(gm)
        with gm.graph.inserting_before(next(other for other in gm.graph.nodes if other.op != "placeholder")):
            placeholder = gm.graph.placeholder(f"constant{len(constants)}")
        placeholder.meta["val"] = fake_mode.from_tensor(constant, static_shapes=True)
        node.replace_all_uses_with(placeholder)
        gm.graph.erase_node(node)
        constants.append(constant)
        examples.append(placeholder.meta["val"])
    return constants, examples


def _constant_nodes(gm: GraphModule) -> list[Node]:
    attributes = gm.graph.find_nodes(op="get_attr")
    return [node for node in attributes if isinstance(attrgetter(node.target)(gm), torch.Tensor)]
