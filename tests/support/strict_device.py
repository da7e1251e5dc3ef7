"""A test double: a second device, `strict`, that is as unforgiving as an accelerator. Its memory is the host's.

It refuses mixed devices and `.numpy()`, has an attention that the host lacks and that lacks float64, and reports a bad
index or a failed assertion only when something waits for it, and for good. torch loads it as a backend's entry point.
"""

import functools
import math
import os

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICE_TYPE = "strict"
_HOST_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# They touch no memory, so the host's kernels serve any device.
_VIEWS = (aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default)
_VIEWS += (aten.view_as_real.default, aten.view_as_complex.default, aten.set_.source_Storage_storage_offset)
_TRANSFERS = (aten.copy_.default, aten._local_scalar_dense.default)
_CHECKED_LATE = ("index", "gather", "index_select", "embedding", "_assert_async")
_ROUTED_BY_DEVICE = ("aten::copy_", "aten::convolution", "aten::convolution_backward")
_libraries = []


class _Module(backend_registration._DummyBackendModule):
    # The error that a kernel has met, and whether anything has waited for it yet.
    fault, is_broken, current = None, False, 0

    def device_count(self):
        return int(os.environ.get("STRICT_DEVICES", "1"))

    def current_device(self):
        return self.current

    def set_device(self, device):
        index = torch.device(device).index
        if str(index) in os.environ.get("STRICT_BUSY", "").split():
            raise RuntimeError("the device is busy or unavailable")
        self.current = index

    def mem_get_info(self, device=None):
        return int(os.environ.get("STRICT_FREE_BYTES", 1 << 40)), 1 << 40

    def synchronize(self, device=None):
        if self.fault:
            self.is_broken = True
            raise RuntimeError(f"a kernel tripped: {self.fault}")


MODULE = _Module()


def _is_ours(value):
    return isinstance(value, torch.Tensor) and value.device.type == DEVICE_TYPE


def _adopted(host):
    """A tensor on the device over the memory of this one."""
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), torch.device(DEVICE_TYPE, 0), memory.nbytes()
    )
    storage.host_memory = memory
    return _point(torch._C._acc.create_empty_tensor((0,), host.dtype), storage, host)


def _point(tensor, storage, like):
    layout = like.storage_offset(), like.shape, like.stride()
    aten.set_.source_Storage_storage_offset.redispatch(_HOST_KERNELS, tensor, storage, *layout)
    return tensor


def _on_host(value):
    if isinstance(value, torch.device) and value.type == DEVICE_TYPE:
        return torch.device("cpu")
    if not _is_ours(value):
        return value
    memory = value.untyped_storage().host_memory if value.numel() else torch.UntypedStorage(0)
    offset = value.storage_offset() if value.numel() else 0
    return torch.empty(0, dtype=value.dtype, device="cpu").set_(memory, offset, value.shape, value.stride())


def _refuse_mixed(op, args, kwargs):
    given = (args[0], *args[2:]) if op._opname.strip("_").removesuffix("_impl") in ("index", "index_put") else args
    for tensor in tree_leaves((given, kwargs)):
        if isinstance(tensor, torch.Tensor) and not _is_ours(tensor) and tensor.dim():
            raise RuntimeError(f"Expected all tensors to be on the same device, but {op} got {tensor.device} too")


def _launch(op, args, kwargs):
    # A number that torch had wrapped in a tensor arrives here as a number again.
    pairs = zip(op._schema.arguments, args, strict=False)
    has_number = any(str(each.type) == "Tensor" and isinstance(given, int | float) for each, given in pairs)
    try:
        return (op.overloadpacket if has_number else op)(*args, **kwargs)
    except (IndexError, RuntimeError) as error:
        if op._opname not in _CHECKED_LATE or not any(word in str(error) for word in ("out of", "tripwire")):
            raise
        MODULE.fault = "an index or an assertion was wrong"
    if op._opname == "_assert_async":
        return None
    harmless = tree_map(lambda each: each * 0 if getattr(each, "dtype", None) == torch.int64 else each, args)
    return op(*harmless, **kwargs)


def _kernel(op, /, *args, **kwargs):
    if op is aten.set_.source_Storage:
        count = args[1].nbytes() // args[0].element_size()
        return _point(*args, torch.empty(count, device="meta"))
    if op in _VIEWS:
        return op.redispatch(_HOST_KERNELS, *args, **kwargs)
    if MODULE.is_broken or (op in _TRANSFERS and not (op is aten.copy_.default and _is_ours(args[0]))):
        MODULE.synchronize()
    if op not in _TRANSFERS:
        _refuse_mixed(op, args, kwargs)
    pairs = [(each, _on_host(each)) for each in tree_leaves((args, kwargs)) if _is_ours(each)]
    views = {id(each): view for each, view in pairs}
    host_args, host_kwargs = tree_map(
        lambda each: views[id(each)] if _is_ours(each) else _on_host(each), (args, kwargs)
    )
    result = _launch(op, host_args, host_kwargs)
    for tensor, view in pairs:  # an `out` may have been resized
        if (tensor.shape, tensor.stride()) != (view.shape, view.stride()):
            _point(tensor, _adopted(view).untyped_storage(), view)
    returned = {id(view): tensor for tensor, view in pairs} | {id(each): each for each in tree_leaves(args)}

    def back(each):
        if not isinstance(each, torch.Tensor):
            return each
        return returned[id(each)] if id(each) in returned else _adopted(each)

    return tree_map(back, result)


def _attention(query, key, value, attn_bias, compute_log_sumexp, dropout_p=0.0, is_causal=False, *, scale=None):
    if query.dtype == torch.float64:
        raise RuntimeError("no fused attention for float64")
    scores = query @ key.mT * (scale or 1 / math.sqrt(query.size(-1)))
    scores = scores if attn_bias is None else scores + attn_bias
    result = (scores.softmax(-1) @ value).transpose(1, 2).contiguous().transpose(1, 2)
    return result, query.new_empty(*query.shape[:2], 0), *(query.new_zeros((), dtype=torch.int64) for _ in range(2))


def _clone_storage(storage, clone=torch.UntypedStorage.clone):
    if storage.device.type != DEVICE_TYPE:
        return clone(storage)
    return _adopted(torch.empty(0, dtype=torch.uint8).set_(storage.host_memory.clone())).untyped_storage()


def install():
    backend_registration._setup_privateuseone_for_python_backend(DEVICE_TYPE, MODULE)
    torch.UntypedStorage.clone = _clone_storage
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    library.impl("_scaled_dot_product_efficient_attention", _attention, "PrivateUse1")
    # One by one, since a fallback that is written in Python fails under a dispatch mode.
    for name in {*torch._C._dispatch_get_registrations_for_dispatch_key("CPU"), *_ROUTED_BY_DEVICE}:
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::") and not torch._C._dispatch_has_kernel_for_dispatch_key(name, "PrivateUse1"):
            op = getattr(getattr(aten, packet), overload or "default")
            library.impl(op, functools.partial(_kernel, op), "PrivateUse1")
