"""A user's pass, ready to call."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch._inductor.config
from torch._guards import TracingContext
from torch.fx import GraphModule

from magi_fuzz.errors import UsageError
from magi_fuzz.fields import plain_name
from magi_fuzz.kir.kernel import Kernel
from magi_fuzz.oracles.references import add_reference
from magi_fuzz.passes import BUILT_IN, KERNEL_PASSES
from magi_fuzz.program import ops
from magi_fuzz.program.data import Program
from magi_fuzz.ranks.group import join_group
from magi_fuzz.targets import calling
from magi_fuzz.targets.ranges import WIDEST, compile_range, range_for
from magi_fuzz.targets.search_path import SEARCH_PATH
from magi_fuzz.targets.spec import explain, import_object, locate, suggestion
from magi_fuzz.targets.target import Target

_BUILT_IN: dict[str, Any] = BUILT_IN | KERNEL_PASSES
_REMEDY = "annotate that parameter as Graph or GraphModule, or use magi_fuzz.Target(the_pass, takes='module')"


# Each may turn something that is no pass, such as a table, into a Target that applies it.
ADAPTERS: list[Callable[[Any], Target | None]] = []


class PreparationFailed(Exception):
    """One of a target's `before` passes raised, which says nothing about the pass itself."""


@dataclass(frozen=True)
class Pass:
    spec: str
    # What the spec names, and the Target that describes it.
    named: Any
    target: Target
    function: Any
    # None where the pass does not say. It is then given the graph.
    takes: str | None
    before: tuple[Pass, ...] = ()
    after: tuple[Pass, ...] = ()
    # The project's root and the folder that it was imported from.
    folders: tuple[Path, Path] | None = None

    @property
    def stages(self) -> tuple[str, ...]:
        """The stages that the pass declares, if any."""
        return (plain_name(self.target.stage),) if self.target.stage else tuple(getattr(self.function, "stages", ()))

    @property
    def is_made_for_each(self) -> bool:
        """Whether `function` only makes the pass, given the ExportedProgram."""
        return self.function is _maker(self.target)

    @functools.cached_property
    def needs_program(self) -> bool:
        entry = self.function if self.is_made_for_each else calling.entry_point(self.spec, self.function)
        parameters = list(inspect.signature(entry).parameters.values())
        others = parameters if self.is_made_for_each else parameters[1 + len(self.target.args) :]
        required = [each for each in others if each.default is each.empty and each.name not in self.target.kwargs]
        return self.takes == "program" or any(map(calling.is_program, required))

    @property
    def idempotent(self) -> bool:
        return self.target.idempotent or getattr(self.function, "idempotent", False) is True

    @property
    def has_range(self) -> bool:
        return hasattr(self.function, "is_applicable_for_range")

    @functools.cached_property
    def _needs_range(self) -> bool:
        return self.has_range or _takes_range(self.target.context)

    def applies_to(self, tokens: int) -> bool:
        """To a graph that is compiled for just this many."""
        if not self.has_range or self.is_made_for_each:
            return True
        try:
            with _context(self.target, only := compile_range(tokens, tokens)):
                return bool(self.function.is_applicable_for_range(only))
        except Exception as error:
            raise UsageError(f"`is_applicable_for_range` of {self.spec} raises {explain(error)}") from None

    @property
    def doubt(self) -> str | None:
        if self.takes is None:
            return (
                f"{self.spec} is given the Graph, since its first parameter does not say. If that is wrong, {_REMEDY}."
            )
        return None

    def __call__(self, module: GraphModule) -> GraphModule:
        target = self.target
        self.put_first()
        try:
            # First, so that the guards which keep the graph to its range are not dropped.
            tokens = self._range_of(module) if self._needs_range else None
            with _context(target, tokens), _guards_dropped() if target.drops_guards else contextlib.nullcontext():
                function = self._made_for(module)
                result: GraphModule = calling.call_pass(
                    function, self.takes or "graph", module, *target.args, **target.kwargs
                )
        except calling.UnusableResult as kind:
            raise UsageError(
                f"{self.spec} returns a {kind}, in which magi-fuzz cannot tell the rewritten graph. Wrap the pass in a "
                "function that returns the module, the graph or the ExportedProgram"
            ) from None
        except AttributeError as error:
            if self.takes is None and error.obj is module.graph and hasattr(module, str(error.name)):
                raise UsageError(f"{self.spec} was given a Graph, and uses it as a GraphModule; {_REMEDY}") from None
            raise
        return result

    def _made_for(self, module: GraphModule) -> Any:
        return calling.constructed(self.function, module) if self.is_made_for_each else self.function

    def _range_of(self, module: GraphModule) -> Any:
        with _context(self.target):
            return range_for(self._made_for(module), module)

    def put_first(self) -> None:
        """For what it imports when it is called."""
        if self.folders:
            SEARCH_PATH.put_first(*self.folders)

    def accepts(self, module: GraphModule) -> bool:
        try:
            return self.target.accepts is None or bool(self.target.accepts(module))
        except Exception as error:
            raise UsageError(f"`accepts` of {self.spec} raises {explain(error)}") from None

    @contextlib.contextmanager
    def _preparing(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            raise PreparationFailed(f"`before` raises {type(error).__name__}: {error}") from error

    def prepared(self, module: GraphModule) -> GraphModule:
        """After the passes that come before it."""
        for each in self.before:
            with self._preparing():
                module = each(module)
        return module

    def with_neighbours(self, module: GraphModule) -> GraphModule:
        """With the passes before and after it."""
        module = self.prepared(module)
        for each in (self, *self.after) if self.accepts(module) else ():
            module = each(module)
        return module

    def on_kernel(self, kernel: Kernel) -> Kernel:
        self.put_first()
        for each in (*self.before, self, *self.after):
            with self._preparing() if each in self.before else contextlib.nullcontext(), _context(each.target):
                returned = each.function(kernel, *each.target.args, **each.target.kwargs)
            kernel = returned if isinstance(returned, Kernel) else kernel
        return kernel

    def renewed(self) -> Pass:
        """With a new instance, if it was named by its class."""
        return replace(self, function=_built(self.target)) if inspect.isclass(self.target.run) else self


def _takes_range(context: Callable[..., Any]) -> bool:
    try:
        return "compile_range" in inspect.signature(context).parameters
    except ValueError:  # one that is written in C has no signature
        return False


def _context(target: Target, tokens: Any = None) -> Any:
    if target.context is not contextlib.nullcontext and _takes_range(target.context):
        return target.context(compile_range=tokens or compile_range(1, WIDEST))
    return target.context()


@contextlib.contextmanager
def _guards_dropped() -> Iterator[None]:
    shapes = getattr(TracingContext.get().fake_mode, "shape_env", None)
    with shapes.suppress_guards() if shapes else contextlib.nullcontext():
        yield


def _maker(target: Target) -> Any:
    return target.factory or (target.run if inspect.isclass(target.run) else None)


def _built(target: Target) -> Any:
    if (make := _maker(target)) is None:
        return target.run
    if calling.takes_program(make):
        inspect.signature(make).bind(**calling.supplied(make, 0))
        return make
    with _context(target), torch._inductor.config.patch(dict(target.inductor)):
        return make()


def _what_it_takes(spec: str, target: Target, function: Any) -> str | None:
    if function is not _maker(target):
        first = calling.first_parameter(spec, function, target.args, target.kwargs)
        return target.takes or calling.what_it_takes(function, first)
    if inspect.isclass(function):  # an instance that has not been set up has the same `__call__`
        return _what_it_takes(spec, target, object.__new__(function)) or "module"
    return target.takes or "module"


def overloads(custom_op: Any, field: str = "custom_ops") -> list[Any]:
    """Of what `custom_op` returns, of `torch.ops.space.name` or of one overload."""
    found = getattr(custom_op, "_opoverload", custom_op)
    if isinstance(found, torch._ops.OpOverloadPacket):
        return [getattr(found, name) for name in found.overloads()]
    if not isinstance(found, torch._ops.OpOverload):
        raise UsageError(f"{field} holds {custom_op!r:.60}, which is not an op such as torch.ops.mylib.my_op")
    return [found]


def references_of(target: Target) -> dict[Any, Callable[..., Any]]:
    return {op: each for given, each in target.references.items() for op in overloads(given, "references")}


def _set_up(target: Target) -> None:
    """Before the pass is constructed, since that may trace its patterns."""
    if target.ranks > 1:
        join_group(target.ranks)
    for op, reference in references_of(target).items():
        add_reference(op, reference)
    custom_ops = [op for each in target.custom_ops for op in overloads(each)]
    ops.trust(op._schema.name for op in (*custom_ops, *references_of(target)))


def as_pass(named: Any, spec: str = "the pass") -> Pass:
    """From a Target, or from a pass itself. Raises UsageError."""
    if named is None:
        raise UsageError(f"cannot load {spec}: it is None")
    adapted = named if isinstance(named, Target) else next(filter(None, (adapt(named) for adapt in ADAPTERS)), None)
    target = adapted or Target(named)
    known = torch._inductor.config.get_config_copy() if target.inductor else {}
    for name in target.inductor:
        if name not in known:
            raise UsageError(f"{spec}: Inductor has no setting {name!r}.{suggestion(name, list(known))}")
    try:
        _set_up(target)
        function = _built(target)
    except UsageError as error:
        raise UsageError(f"cannot load {spec}: {error}") from None
    except Exception as error:
        remedy = "" if adapted else " with no arguments; use magi_fuzz.Target(factory=...)"
        raise UsageError(f"cannot construct {spec}{remedy}: {explain(error)}") from None
    if inner := next(filter(None, (adapt(function) for adapt in ADAPTERS)), None):  # as in `Target(table, ...)`
        described = replace(target, run=inner.run, factory=inner.factory, stage=target.stage or inner.stage)
        return replace(as_pass(described, spec), named=named)
    takes = _what_it_takes(spec, target, function)
    before, after = (
        tuple(as_pass(each, f"a pass {side} {spec}") for each in getattr(target, side)) for side in ("before", "after")
    )
    return Pass(spec, named, target, function, takes, before, after)


_loaded: dict[tuple[str, Path], Pass] = {}
_defined_by: dict[tuple[str, Path], set[str]] = {}


def import_own(spec: str, root: Path) -> Any:
    """Imports the user's code, and lets programs call the custom ops that it defines."""
    before = ops.registered()
    found = import_object(spec, root)
    ops.trust(defined := ops.registered() - before)
    _defined_by.setdefault((spec.rpartition(":")[0], root), set()).update(defined)
    return found


def import_all(specs: Iterable[str], root: Path) -> None:
    for spec in specs:
        _import_once(spec, root)


_import_once = functools.cache(import_own)


def define_all_ops(specs: Iterable[str], program: Program, root: Path) -> bool:
    """Whether importing these, which has been done, is enough for the program."""
    defined = {name for spec in specs for name in _defined_by.get((spec.rpartition(":")[0], root), ())}
    return all("::".join(step.op.split(".")[2:4]) in defined for step in program.all_steps if step.is_custom)


def load_pass(spec: str, root: Path) -> Pass:
    if (spec, root) not in _loaded:
        if ":" not in spec and spec not in _BUILT_IN:
            raise UsageError(
                f"there is no built-in pass {spec!r}.{suggestion(spec, list(_BUILT_IN))} The built-in passes are "
                f"{', '.join(_BUILT_IN)}; name your own as path/file.py:attr or package.module:attr"
            )
        loaded = as_pass(import_own(spec, root) if ":" in spec else _BUILT_IN[spec], spec)
        _loaded[spec, root] = replace(loaded, folders=(root, locate(spec, root).folder)) if ":" in spec else loaded
    return _loaded[spec, root]


def name_pass(named: Any, root: Path) -> str:
    """A spec under which `load_pass` finds this object, in this process alone."""
    inner = (named.run or named.factory) if isinstance(named, Target) else named
    owner: Any = inner if hasattr(inner, "__qualname__") else type(inner)
    spec = f"{owner.__module__}:{owner.__qualname__}"
    if (spec, root) not in _loaded or _loaded[spec, root].named is not named:
        _loaded[spec, root] = as_pass(named, spec)
    return spec


def functions_of(passes: Iterable[Pass]) -> Iterator[Any]:
    """While each is being looked at, its own modules are the ones that `import` finds."""
    for each in passes:
        each.put_first()
        yield each.function
