"""Op names to functions. A case file is untrusted, so only tensor operations resolve."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from magi_fuzz.errors import UsageError
from magi_fuzz.program import control
from magi_fuzz.program.modules.layers import LAYERS
from magi_fuzz.program.modules.running import call_layer
from magi_fuzz.program.printer import OPERATORS
from magi_fuzz.program.semantics import UNDISPATCHED
from magi_fuzz.program.steps import ATTRIBUTES, BUILT_INS, Ref, Step, leaves, walk
from magi_fuzz.program.training import library
from magi_fuzz.program.training.running import WRAPPED

# Dispatcher ops that reach outside their tensors.
_FORBIDDEN = frozenset({"from_file", "_print", "backward", "_backward"})
# Namespaces that torch registers on demand, for files, processes and the network.
_NEVER_TRUSTED = ("aten", "prim::", "c10d", "_c10d", "_dtensor", "symm_mem", "debugprims", "profiler")
_OWNERS: dict[str, Any] = {
    "F": torch.nn.functional,
    "torch": torch,
    "Tensor": torch.Tensor,
    **{f"torch.{name}": getattr(torch, name) for name in ("linalg", "special", "fft")},
}
_custom: set[str] = set()


def registered() -> set[str]:
    """Every op that the dispatcher has now, as `namespace::name`."""
    return {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}


def trust(names: Iterable[str]) -> None:
    """Lets programs call these custom ops, which the user's own code has defined or named."""
    allow(name for name in names if not name.startswith(_NEVER_TRUSTED))


def allow(names: Iterable[str]) -> None:
    _custom.update(names)


@functools.cache
def _known_to_torch(owner: str) -> frozenset[str]:
    names = {name.removeprefix("aten::") for name in registered() if name.startswith("aten::")}
    if owner not in ("torch", "Tensor"):  # what these let a subclass override is all mathematics
        overridable = torch.overrides.get_overridable_functions()[_OWNERS[owner]]
        names |= {name for name, found in vars(_OWNERS[owner]).items() if any(found is each for each in overridable)}
    return frozenset(names)


def _tensor_operations(owner: str) -> frozenset[str]:
    return (_known_to_torch(owner) | UNDISPATCHED) - _FORBIDDEN


@functools.cache
def resolve(op: str) -> Callable[..., Any]:
    """The function for `operator.add`, `torch.add`, `Tensor.add`, `F.relu` or `torch.ops.aten.add.Tensor`."""
    found: Any = None
    owner, _, name = op.rpartition(".")
    match op.split("."):
        case ["torch", "cond" | "while_loop"]:
            found = getattr(control, name)
        case _ if op in WRAPPED:
            found = WRAPPED[op]
        case ["torch", "ops", library.NAMESPACE, name, *overload] if name in library.LIBRARY:
            if not hasattr(ours := getattr(torch.ops, library.NAMESPACE), name):
                exec(library.LIBRARY[name], {"torch": torch})
            found = {"": getattr(ours, name), "default": getattr(ours, name).default}.get(".".join(overload))
        case ["nn", _] if name in LAYERS:
            found = functools.partial(call_layer, name)
        case _ if op in ATTRIBUTES:
            found = operator.attrgetter(name)
        case _ if op in BUILT_INS:
            found = getattr(builtins, name)
        case ["operator", _] if name in OPERATORS:
            found = getattr(operator, name)
        case _ if owner in _OWNERS and name in _tensor_operations(owner):
            found = getattr(_OWNERS[owner], name, None)
        case ["torch", "ops", space, name, *overload] if len(overload) < 2:
            if f"{space}::{name}" in _custom or (space == "aten" and name in _tensor_operations("torch")):
                found = getattr(getattr(torch.ops, space), name, None)
            if found and overload:
                found = getattr(found, overload[0]) if overload[0] in found.overloads() else None
    if not callable(found):
        raise UsageError(f"{op!r} is not a tensor operation in torch {torch.__version__}, nor one of your custom ops")
    function: Callable[..., Any] = found
    return function


@functools.cache
def _spellings(undispatched: int) -> dict[Any, str]:
    """The count makes it start afresh once an op has been added."""
    found: dict[Any, str] = {getattr(operator, name): f"operator.{name}" for name in OPERATORS}
    found |= {resolve(op): op for op in BUILT_INS}
    for owner, module in _OWNERS.items():
        for name in sorted(_tensor_operations(owner)) if owner != "Tensor" else ():
            if callable(function := getattr(module, name, None)):
                found.setdefault(function, f"{owner}.{name}")
    return found | {torch._C._nn.pad: "F.pad"}


def spelling(function: Any) -> str | None:
    """The name that resolves to `function`, once it is trusted if it is a custom op."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"torch.ops.{function}"
    return _spellings(len(UNDISPATCHED)).get(function)


def written_parameters(schema: Any) -> list[tuple[int, Any]]:
    """With their positions."""
    return [(at, each) for at, each in enumerate(schema.arguments) if each.alias_info and each.alias_info.is_write]


@functools.cache
def _schema_of(op: str) -> Any:
    """Only where the spelling names one overload. Python's own functions and methods follow the naming rule."""
    found: Any = resolve(op) if op.startswith("torch.ops.") else None
    if isinstance(found, torch._ops.OpOverloadPacket) and len(found.overloads()) == 1:
        found = getattr(found, found.overloads()[0])
    return getattr(found, "_schema", None)


def writes(step: Step) -> list[str]:
    """The names of the tensors that a step writes to."""
    if (schema := _schema_of(step.op)) is None:
        is_foreach = step.mutates and step.name.startswith("_foreach_")
        return Step(step.op, step.args[:1]).reads if is_foreach else [step.destination] if step.mutates else []
    given = [step.args[at] if at < len(step.args) else step.kwargs.get(p.name) for at, p in written_parameters(schema)]
    return [leaf.name for leaf in leaves(given) if isinstance(leaf, Ref)]


def may_write(step: Step) -> bool:
    """For a step that calls an op of the dispatcher."""
    return getattr(_schema_of(step.op), "is_mutable", True)


def is_in_place(step: Step) -> bool:
    """Whether what it returns is only what it wrote to, and so needs no name of its own."""
    returns = getattr(_schema_of(step.op), "returns", ())
    return bool(writes(step)) and all(each.alias_info for each in returns)


def check_ops(steps: Sequence[Step]) -> None:
    """Raises UsageError if a step names anything but a tensor operation."""
    for step in walk(steps):
        resolve(step.op)


def as_function(source: str, steps: Sequence[Step]) -> Callable[..., Any]:
    """The printed source of these steps as a function, so that `torch.compile` sees what the repro script holds."""
    check_ops(steps)
    scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "nn": torch.nn}
    # Dynamo imports this module when it inlines a `forward`. But a transform copies its function's `__module__`.
    if any(step.op.startswith("torch.func.") for step in walk(steps)):
        scope["__name__"] = __name__
    scope |= {step.name: resolve(step.op) for step in walk(steps) if step.is_from_library}
    exec(compile(source, "<program>", "exec"), scope)
    function: Callable[..., Any] = scope["program"]
    return function
