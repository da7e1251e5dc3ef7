"""A custom op's reference is its meaning. It stands in for a kernel that is absent, and judges one that is there."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._library.utils import fill_defaults
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.difference import Difference, Undecided
from magi_fuzz.oracles.observation import Observation, observe
from magi_fuzz.program import placement
from magi_fuzz.program.defined import promised_results
from magi_fuzz.program.tensors import duplicate

REFERENCES: dict[Any, Callable[..., Any]] = {}
# Those that have been wrapped, by op and dispatch key. A registration lasts as long as its library.
_libraries: dict[tuple[Any, str], torch.library.Library] = {}
_recordings: list[list[KernelCall]] = []


class KernelCall(NamedTuple):
    op: Any
    # Copies, flattened, from before the call.
    arguments: list[Any]
    structure: Any

    def observed(self, function: Callable[..., Any]) -> Observation:
        def flat(*arguments: Any) -> list[Any]:
            args, kwargs = tree_unflatten(arguments, self.structure)
            return tree_leaves(function(*args, **kwargs))

        return observe(flat, duplicate(self.arguments))

    @property
    def names(self) -> list[str]:
        args, kwargs = tree_unflatten(self.arguments, self.structure)
        named = [*zip((each.name for each in self.op._schema.arguments), args, strict=False), *kwargs.items()]
        return [name for name, value in named for _ in tree_leaves(value)]


def by_reference(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Like a kernel, it returns new tensors, in the layout that the fake kernel promises."""
    args, kwargs = fill_defaults(op._schema, args, kwargs)
    with _disable_current_modes():  # one of them may send the op here
        promised = iter(promised_results(op, args, kwargs) or ())
    result = REFERENCES[op](*args, **kwargs)

    def laid_out(tensor: torch.Tensor) -> torch.Tensor:
        like = next(promised, None)
        if like is None or like.shape != tensor.shape or _may_alias(op):
            return tensor
        return tensor.new_empty_strided(tensor.shape, like.stride()).copy_(tensor)

    return tree_map_only(torch.Tensor, laid_out, result) if op._schema.returns else None


def _may_alias(op: Any) -> bool:
    return any(each.alias_info for each in op._schema.returns)


def _kernel(op: Any, key: str) -> Callable[..., Any]:
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), key):
        return lambda keys, /, *args, **kwargs: by_reference(op, *args, **kwargs)
    real = torch.library.get_kernel(op, key)
    # One that is registered for every device may still launch a GPU's kernel.
    is_doubtful = key == "CPU" and not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments, structure = tree_flatten((args, kwargs))
        call = KernelCall(op, duplicate([_detached(each) for each in arguments]), structure)
        if is_doubtful:
            try:
                call.observed(functools.partial(real.call_boxed, keys))
            except Exception:
                return by_reference(op, *args, **kwargs)
        for calls in _recordings[-1:]:
            calls.append(call)
        return real.call_boxed(keys, *args, **kwargs)

    return kernel


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value


def add_reference(op: Any, reference: Callable[..., Any]) -> None:
    """For the rest of the process."""
    REFERENCES[op] = reference
    in_use = torch._C._dispatch_key_for_device(torch.device(placement.device_in_use()).type)
    for key in dict.fromkeys(("CPU", "CUDA", in_use)):
        if (op, key) not in _libraries:
            library = _libraries[op, key] = torch.library.Library(op.namespace, "FRAGMENT")
            library.impl(op, _kernel(op, key), key, with_keyset=True, allow_override=True)


@contextlib.contextmanager
def recording(calls: list[KernelCall]) -> Iterator[None]:
    """Of the real kernels that have a reference."""
    _recordings.append(calls)
    try:
        yield
    finally:
        _recordings.pop()


def kernel_fault(calls: Sequence[KernelCall], rtol: float = 0.0, atol: float = 0.0) -> Difference | None:
    """The first way in which a kernel differs from its reference. Raises Undecided."""
    doubt = None
    for call in calls:
        rerun = functools.partial(call.observed, functools.partial(by_reference, call.op))
        try:
            expected = rerun()
        except Exception as error:
            placement.require_usable(error)
            raise Undecided(f"the reference of {call.op} refuses a call that its kernel takes: {error}") from error
        waived = ("alias", "stride", "signed-zero")
        comparison = Comparison(expected, call.observed(call.op), call.names, rerun, True, waived, rtol, atol)
        for found in differences(comparison):
            title = f"the kernel of {call.op.name()} differs from its reference: {found.title}"
            return Difference(found.kind, title, found.expected, found.actual, cause=call.op.name(), in_kernel=True)
        doubt = doubt or comparison.undecided
    if doubt:
        raise doubt
    return None
