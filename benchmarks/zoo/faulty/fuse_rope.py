"""Replaces rotate_half in a rotary embedding with a roll and moves its sign onto the sine table."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten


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
        if node.target is not aten.add.Tensor or not all(_is(arg, aten.mul.Tensor) for arg in node.args):
            continue
        x, (rotated, sin) = node.args[0].args[0], node.args[1].args
        if not _is(rotated, aten.cat.default) or not (_dense(x, sin, rotated, node.args[1]) and _floats(x, sin)):
            continue
        parts, dim = (*rotated.args, 0)[:2]
        negated = [_is(part, aten.neg.default) for part in parts]
        if sum(negated) != 1 or dim not in (-1, _val(x).dim() - 1):
            continue
        halves = [_half(part.args[0] if flag else part) for part, flag in zip(parts, negated, strict=False)]
        if halves != [(x, 1), (x, 0)] or _val(sin).shape[-1:] != _val(x).shape[-1:]:
            continue
        term, half = node.args[1], _val(x).shape[-1] // 2
        low, high = (_emit(term, aten.slice.Tensor, sin, -1, start, start + half) for start in (0, half))
        signed = _emit(term, aten.cat.default, [_emit(term, aten.neg.default, low), high], -1)
        term.args = (_emit(term, aten.roll.default, x, [half], [-1]), signed)
    graph.eliminate_dead_code()
