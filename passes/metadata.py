"""Reading and writing the fake values in `node.meta`.

New values are built from known metadata, which is some 25 times quicker than running the op on fake tensors.
"""

from collections.abc import Sequence

import torch
from torch._prims_common import make_contiguous_strides_for
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.utils._mode_utils import no_dispatch

_PROVENANCE_KEYS = ("stack_trace", "nn_module_stack")


def is_dynamo_node(node: Node) -> bool:
    """Whether the node comes from stage `dynamo` and not from an ATen graph."""
    return "example_value" in node.meta


def recorded_value(node: Node) -> object:
    """The fake value that tracing recorded for the node, or None."""
    return node.meta.get("example_value" if is_dynamo_node(node) else "val")


def recorded_tensor(argument: object) -> FakeTensor | None:
    """The argument's fake value if it is an ordinary tensor: not sparse, batched or of a subclass."""
    value = recorded_value(argument) if isinstance(argument, Node) else None
    return value if type(value) is FakeTensor and value.layout == torch.strided else None


def is_tensor(argument: object) -> bool:
    return recorded_tensor(argument) is not None


def is_static(node: Node) -> bool:
    """Whether the node is a tensor with no symbolic size or stride."""
    value = recorded_tensor(node)
    return value is not None and all(isinstance(number, int) for number in (*value.shape, *value.stride()))


def is_contiguous(node: Node) -> bool:
    """Whether the node is a tensor that is contiguous at every size. Asking the tensor itself could add a guard."""
    value, expected = recorded_tensor(node), 1
    if value is None:
        return False
    for size, stride in zip(reversed(value.shape), reversed(value.stride()), strict=True):
        if not (statically_known_true(size == 1) or statically_known_true(stride == expected)):
            return False
        expected *= size
    return True


def record(node: Node, value: FakeTensor, origin: Node) -> None:
    """Give a new node its value, under the keys of the stage of `origin`, the node that it is made for."""
    node.meta.update({key: origin.meta[key] for key in _PROVENANCE_KEYS if key in origin.meta})
    if is_dynamo_node(origin):
        node.meta["example_value"] = value
    else:
        node.meta["val"] = value
        # Asking for the memory format of symbolic sizes could add a guard.
        is_static = all(isinstance(size, int) for size in (*value.shape, *value.stride()))
        node.meta["tensor_meta"] = _extract_tensor_metadata(value, include_contiguity=is_static)


def fresh_like(like: FakeTensor, dtype: torch.dtype) -> FakeTensor:
    """A value with the layout and `requires_grad` of `like`, and a storage of its own."""
    return _fake(_empty(like.shape, like.stride(), dtype).requires_grad_(like.requires_grad), like)


def fresh_contiguous(like: FakeTensor) -> FakeTensor:
    """A contiguous value with the shape and dtype of `like`, and a storage of its own."""
    return _fake(_empty(like.shape, make_contiguous_strides_for(like.shape), like.dtype), like)


def fresh_scalar(beside: FakeTensor, dtype: torch.dtype) -> FakeTensor:
    """A 0-d value on the device of `beside`, with a storage of its own."""
    return _fake(_empty((), (), dtype), beside)


def detached_view(
    base: FakeTensor, shape: Sequence[int], stride: Sequence[int], requires_grad: bool = False
) -> FakeTensor:
    """A value that shares the storage of `base`, but not its autograd history."""
    with no_dispatch():
        view = _empty((), (), base.dtype).set_(base.untyped_storage(), base.storage_offset(), shape, stride)
    return _fake(view.requires_grad_(requires_grad), base)


def layout_of(value: FakeTensor) -> torch.Tensor:
    """A tensor on the meta device, whose views are laid out as real ones are."""
    return _empty(value.shape, value.stride(), value.dtype)


def _empty(shape: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    with no_dispatch():  # The caller may have a fake mode active.
        return torch.empty_strided(shape, stride, dtype=dtype, device="meta")


def _fake(meta_tensor: torch.Tensor, beside: FakeTensor) -> FakeTensor:
    with no_dispatch():
        return FakeTensor(beside.fake_mode, meta_tensor, beside.fake_device)
