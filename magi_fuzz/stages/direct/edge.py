"""Records a program in ExecuTorch's Edge dialect, as `to_edge` would leave it. That takes twenty times as long."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import torch

from magi_fuzz.stages.direct.recorded_export import ExportRecorder
from magi_fuzz.stages.direct.recorder import aten
from magi_fuzz.stages.stage import NeedsRealCapture

_OF_ONE_DTYPE = (
    aten.add.Tensor,
    aten.sub.Tensor,
    aten.mul.Tensor,
    aten.div.Tensor,
    aten.div.Tensor_mode,
    aten.minimum.default,
)
_ASSERTIONS = (aten._assert_async.msg, aten._assert_tensor_metadata.default)


def _executorch(module: str) -> Any:
    return importlib.import_module(f"executorch.exir.{module}")


@functools.cache
def _copying(op: Any) -> Any:
    """The dialect has no views."""
    is_view = op.is_view and op is not aten.lift_fresh.default
    return getattr(getattr(aten, f"{op._opname}_copy"), op._overloadname) if is_view else op


@functools.cache
def _in_edge(op: Any) -> Any:
    """None for an op that `to_edge` refuses."""
    replacing = _executorch("passes.replace_aten_with_edge_pass")
    if op.namespace == "aten" and not {torch.Tag.core, torch.Tag.view_copy} & {*op.tags}:
        return None
    return replacing.aten_to_edge(op) if replacing.should_lower_to_edge(op) else op


@functools.cache
def _tensor_parameters(op: Any) -> dict[int, str]:
    return {at: each.name for at, each in enumerate(op._schema.arguments) if "Tensor" in str(each.type)}


def _has_allowed_dtypes(op: Any, args: tuple[Any, ...], result: Any) -> bool:
    if (constraint := getattr(op._schema, "dtype_constraint", None)) is None:
        return True
    results = result if isinstance(result, tuple) else (result,)
    values = {name: args[at] for at, name in _tensor_parameters(op).items() if at < len(args) and name != "indices"}
    values |= {each.name or f"__ret_{at}": results[at] for at, each in enumerate(op._schema.returns)}
    firsts = {name: next(iter(each), None) if isinstance(each, list) else each for name, each in values.items()}
    return bool(constraint.validate({name: each.dtype for name, each in firsts.items() if each is not None}))


def _does_nothing(op: Any, args: tuple[Any, ...], result: Any) -> bool:
    if op is aten._to_copy.default:
        return bool((result.dtype, result.stride()) == (args[0].dtype, args[0].stride()))
    return op is aten.slice_copy.Tensor and result.shape == args[0].shape


@functools.cache
def verifier() -> Any:
    return _executorch("verification.verifier").EXIREdgeDialectVerifier(class_only=True)


class EdgeRecorder(ExportRecorder):
    def _lifted(self, number: Any) -> torch.Tensor:
        self.add("get_attr", "buffer", (), {}, tensor := torch.tensor(number))
        return tensor

    def record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_reserve = op is aten.empty.memory_format and args[0] == [0]  # a batch norm makes one, and never reads it
        if op is aten.lift_fresh.default or op in _ASSERTIONS or is_reserve:
            return op(*args, **kwargs)
        if (edge_op := _in_edge(op := _copying(op))) is None:
            raise NeedsRealCapture
        tensors = _tensor_parameters(op)
        args = tuple(
            self._lifted(x) if at in tensors and type(x) in (bool, int, float) else x for at, x in enumerate(args)
        )
        if op is aten.cat.default:
            args = [each for each in args[0] if each.numel()], *args[1:]
        if op in _OF_ONE_DTYPE and args[0].dtype != args[1].dtype:
            common = {"dtype": op(*args, **kwargs).dtype}
            args = *(self.record(aten._to_copy.default, (each,), common) for each in args[:2]), *args[2:]
        if edge_op in (with_order := _executorch("passes.dim_order_ops_registry").DimOrderOpsMap):
            layout = (kwargs := dict(kwargs)).pop("memory_format", None)
            if layout not in (None, torch.preserve_format, torch.contiguous_format) or not torch.is_tensor(args[0]):
                raise NeedsRealCapture
            order = range(args[0].dim()) if layout is torch.contiguous_format else args[0].dim_order()
            edge_op, kwargs["dim_order"] = with_order[edge_op], list(order)
        result = edge_op(*args, **kwargs)
        if _does_nothing(op, args, result):
            return self.same_as(args[0], result)
        if not _has_allowed_dtypes(edge_op, args, result):
            raise NeedsRealCapture
        self.add_call(edge_op, args, kwargs, result)
        return result
