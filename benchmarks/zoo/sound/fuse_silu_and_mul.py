"""Rewrites a hand-written SwiGLU over the two halves of a tensor as split, silu and mul."""

import operator

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
PATTERN = (aten.mul.Tensor, (aten.mul.Tensor, "gate", (aten.sigmoid.default, "gate")), "up")


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.target in targets


def _dense(*nodes):
    return all(
        isinstance(t, torch.Tensor)
        and all(type(size) is int and size > 0 for size in t.shape)
        and str(t.stride()) == str(make_contiguous_strides_for(t.shape))
        for t in map(_val, nodes)
    )


def _floats(*nodes):
    return {_val(node).dtype for node in nodes} in ({torch.float32}, {torch.float64})


def _emit(anchor, target, *args, **kwargs):
    with anchor.graph.inserting_before(anchor):
        new = anchor.graph.call_function(target, args, kwargs)
    new.meta["val"] = target(*torch.fx.map_arg(args, _val), **kwargs)
    return new


def _match(arg, pattern, found):
    if not isinstance(pattern, tuple):
        return arg == (found.setdefault(pattern, arg) if isinstance(pattern, str) else pattern)
    args = (*arg.args, *arg.kwargs.values()) if _is(arg, pattern[0]) else ()
    return len(args) == len(pattern) - 1 and all(_match(a, p, found) for a, p in zip(args, pattern[1:], strict=False))


def _half(arg):
    if _is(arg, aten.slice.Tensor) and len(arg.args) == 4 and len(arg.all_input_nodes) == 1 and _dense(arg.args[0]):
        source, dim, start, end = arg.args
        size = _val(source).shape[-1]
        halves = [range(size // 2), range(size // 2, size)]
        if size % 2 == 0 and dim in (-1, _val(source).dim() - 1) and range(size)[start:end] in halves:
            return source, halves.index(range(size)[start:end])
    return None, None


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        found = {}
        if not _match(node, PATTERN, found):
            continue
        (x, gate_half), (other, up_half) = _half(found["gate"]), _half(found["up"])
        if x is None or other is not x or not (_dense(node) and _floats(x, node)):
            continue
        if (gate_half, up_half) != (0, 1):
            continue
        halves = _emit(node, aten.split.Tensor, x, _val(node).shape[-1], -1)
        gate, up = (_emit(node, operator.getitem, halves, index) for index in range(2))
        node.args = (_emit(node, aten.silu.default, gate), up)
    graph.eliminate_dead_code()
