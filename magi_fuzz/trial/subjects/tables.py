"""Decomposition tables: for each op, a function that computes it from other ops."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._export.utils import _is_preservable_cia_op
from torch._functorch._aot_autograd.utils import make_boxed_compiler
from torch._ops import OperatorBase, OpOverload, OpOverloadPacket
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, guard_or_false
from torch.utils._python_dispatch import autograd_would_have_decomposed
from torch.utils._pytree import tree_leaves

from magi_fuzz.errors import UsageError
from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.difference import Difference, Undecided
from magi_fuzz.oracles.observation import Observation
from magi_fuzz.oracles.rounding.envelope import as_tensor
from magi_fuzz.program import ops
from magi_fuzz.program.defined import PlainDispatchMode, overlaps_itself
from magi_fuzz.program.tensors import same_values
from magi_fuzz.stages.pipeline import Compiler, compile_function, is_refusal
from magi_fuzz.stages.stage import Stage
from magi_fuzz.targets.dictionary import Dictionary, read_dictionary
from magi_fuzz.targets.loading import Pass
from magi_fuzz.targets.target import Target
from magi_fuzz.trial.context import Context, Failed, NoVerdict, screen
from magi_fuzz.trial.contract import Hooked
from magi_fuzz.trial.lane_run import LaneRun, run_lane
from magi_fuzz.trial.subjects.hooked import Caller, HookedSubject
from magi_fuzz.trial.subjects.subject import CAPTURE_ALLOWANCE, ShrinkJudge
from magi_fuzz.trial.verdict import Case, Change, Outcome, Phase, Suspect, Verdict, is_same_failure

Entries = Mapping[Any, Callable[..., Any]]
# Rounding that moves a result by less than this share of its error does not explain the error.
_STEADY = 0.02


# Repro scripts hold a copy of this function and the next, so they need only torch.
def by_overload(table: Any) -> Any:
    """torch looks up overloads alone, so a packet is replaced by those of its overloads that have no entry."""
    packets = [key for key in table if isinstance(key, OpOverloadPacket)]
    spread = {getattr(packet, name): table[packet] for packet in packets for name in packet.overloads()}
    dispatched = {op: function for op, function in spread.items() if torch._C._dispatch_has_kernel(op.name())}
    return dispatched | {op: function for op, function in table.items() if not isinstance(op, OpOverloadPacket)}


def exported_with(table: Any, compiler: Any) -> Any:
    """A backend that exports its graph for each call, and hands what the table makes of that to `compiler`."""

    def compile_graph(module: Any, example_inputs: Any) -> Any:
        def run(*inputs: Any) -> Any:
            program = torch.export.export(module, copy.deepcopy(inputs), strict=False)
            return compiler(program.run_decompositions(dict(table)).module(check_guards=False), inputs)(*inputs)

        return run

    return compile_graph


@functools.cache
def _is_composite(op: OpOverload) -> bool:
    """Whether autograd takes it apart before a table is asked, on a CPU."""
    return bool(op._can_decompose() and autograd_would_have_decomposed(op, [torch.empty(0, device="cpu")]))


@functools.cache
def _position_of_reduction(op: Any) -> int | None:
    names = [each.name for each in op._schema.arguments] if getattr(op, "namespace", "") == "aten" else []
    return names.index("reduction") if "reduction" in names else None


_export_keeps = functools.cache(_is_preservable_cia_op)


class _InAutograd(Stage):
    """`aot_autograd(decompositions=table)`, as a torch.compile backend uses a table."""

    name = "aten"
    capture_every = 400
    compiles_afresh = True
    # Compilers choose layouts for themselves, and torch does not hold its own entries to eager's.
    unobserved = ("stride",)

    def hook(self, compiler: Compiler) -> Compiler:
        return self.rewriting({}, compiler)

    def rewriting(self, table: Any, compiler: Compiler) -> Compiler:
        boxed = make_boxed_compiler(compiler)
        backend: Compiler = aot_autograd(fw_compiler=boxed, decompositions=table, keep_inference_input_mutations=True)
        return backend

    def keeps_whole(self, op: OpOverload) -> bool:
        """Of a composite op."""
        return False


class _InExport(_InAutograd):
    """`ExportedProgram.run_decompositions(table)`, which alone lets a table have composite ops such as `linear`."""

    name = "export"
    capture_every = 1000
    trains = False

    def rewriting(self, table: Any, compiler: Compiler) -> Compiler:
        backend: Compiler = exported_with(table, compiler)
        return backend

    def trace(self, function: Callable[..., Any], backend: Compiler, dynamic: bool, whole: bool) -> Callable[..., Any]:
        return compile_function(function, backend, dynamic=False, fullgraph=not whole)

    def keeps_whole(self, op: OpOverload) -> bool:
        return bool(_export_keeps(op))


_STAGES = {stage.name: stage for stage in (_InAutograd(), _InExport())}


class Table(Hooked):
    noun = "a decomposition table"

    def __init__(self, given: Entries) -> None:
        if not len(given):
            raise UsageError("the table is empty")
        for key, function in given.items():
            if not isinstance(key, OperatorBase | OpOverloadPacket):
                raise UsageError(f"the table's key {key!r:.60} is not an op such as torch.ops.aten.add.Tensor")
            if not callable(function):
                raise UsageError(f"the table's entry for {key} is {function!r:.60}, which cannot be called")
        self.entries: Entries = by_overload(given)
        overloads = sorted((op for op in self.entries if isinstance(op, OpOverload)), key=str)
        ops.trust(op._schema.name for op in overloads)
        # One function for several overloads of an op is one entry, and goes by the op's name.
        uses = Counter((op.overloadpacket, id(self.entries[op])) for op in overloads)
        shared = {op: str(op.overloadpacket) for op in overloads if uses[op.overloadpacket, id(self.entries[op])] > 1}
        self.names = {op: shared.get(op, str(op)) for op in self.entries}
        # Functionalization has replaced the others before a table is asked.
        self.functional = [op for op in overloads if not op._schema.is_mutable]
        needs_export = [_is_composite(op) for op in self.functional if not _is_composite(op) or _export_keeps(op)]
        self.stages = tuple(sorted({"export" if each else "aten" for each in needs_export})) or ("aten",)

    def stage_named(self, name: str) -> Stage:
        if name not in _STAGES:
            raise UsageError(f"a decomposition table works at {' and '.join(_STAGES)}, not at {name}")
        return _STAGES[name]

    def through(self, call: Callable[..., Any], only: Collection[str] | None = None) -> Entries:
        """A table of the named entries, or of all, each of which is `call` with the op as its first argument."""
        return _Entries(self, only, call)


class Decomposing(PlainDispatchMode):
    """Applies entries while a program runs on real tensors, to the ops that tracing would apply them to."""

    def __init__(self, entries: Entries, stage: Any) -> None:
        super().__init__()
        self._entries, self._stage, self._depth = entries, stage, 0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # For export, autograd must not take composite ops apart before this mode has seen them.
        without_autograd = contextlib.nullcontext() if self._stage.trains else torch.inference_mode()
        with without_autograd, enable_python_dispatcher(), self:
            yield

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, is_composite = kwargs or {}, _is_composite(op)
        is_whole = not is_composite or self._stage.keeps_whole(op)
        result = NotImplemented
        if op in self._entries and (self._depth or (is_whole and not op._schema.is_mutable)):
            self._depth += 1
            try:
                with self:
                    result = self._entries[op](*args, **kwargs)
            finally:
                self._depth -= 1
            if result is not NotImplemented and not self._depth:
                return _in_place_of(op(*args, **kwargs), result, op.is_view)
        if result is NotImplemented and not is_whole:
            with self:
                result = op.decompose(*args, **kwargs)
        return op(*args, **kwargs) if result is NotImplemented else result


def _is_like(own: Any, result: Any) -> bool:
    are_tensors = isinstance(own, Tensor) and isinstance(result, Tensor)
    return (
        are_tensors
        and own.dim() == result.dim()
        and all(map(guard_or_false, map(operator.eq, own.shape, result.shape)))
    )


def _paired(own: Any, result: Any, change: Callable[[Tensor, Tensor], Tensor]) -> Any:
    if isinstance(own, tuple | list) and isinstance(result, tuple | list) and len(own) == len(result):
        return type(own)([_paired(*pair, change) for pair in zip(own, result, strict=True)])
    return change(own, result) if _is_like(own, result) else result


def _in_place_of(own: Any, result: Any, is_view: bool) -> Any:
    """An entry's result with the op's own layout. A view stays one, as functionalization would see to."""

    def change(own: Tensor, result: Tensor) -> Tensor:
        if is_view or overlaps_itself(own):
            return own if own.dtype == result.dtype and same_values(own, result).all() else result
        if own.stride() == result.stride():
            return result
        return result.new_empty_strided(own.shape, own.stride()).copy_(result)

    return _paired(own, result, change)


class _TableCaller(Caller):
    """With `only`, the other entries are left out. With `restrides`, traced results get their op's own layout."""

    def __init__(self, context: Context, only: Collection[str] | None = None, restrides: bool = False) -> None:
        super().__init__(context, trace=False)
        self._table: Table = self._passes[0].function
        self._restrides, self._depth, self._is_off = restrides, 0, False
        # Whether each entry has taken a call, in the order in which they were first entered.
        self._used: dict[str, bool] = {}
        self.culprit = ""
        self._only, self.entries = only, self._table.through(self._call, only)

    @functools.cached_property
    def at_hook(self) -> Entries:
        return dict(self.entries)

    def taken(self) -> list[str]:
        return [name for name, has_taken in self._used.items() if has_taken]

    def _call(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_off:
            return NotImplemented
        name = self._table.names[op]
        earlier, had_fired = self._used.get(name, False), self.fired
        self._used[name] = self.fired = True  # now, since it may raise
        self._depth += 1
        try:
            with self.calling() if self._depth == 1 else contextlib.nullcontext():
                result = self._apply(op, args, kwargs)
        finally:
            self._depth -= 1
        if result is NotImplemented:
            self._used[name], self.fired = earlier, had_fired
            return result
        self.call_features.add(name)
        return self._restrided(op, args, kwargs, result) if self._restrides and not self._depth else result

    def _apply(self, op: Any, args: Any, kwargs: Any) -> Any:
        if (at := _position_of_reduction(op)) is not None and at < len(args) and args[at] not in range(3):
            raise NoVerdict(Outcome.INVALID, "a loss has no such reduction, though eager does not check")
        try:
            return self._table.entries[op](*args, **kwargs)
        except Exception as error:
            symbolic = [
                each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor | torch.SymInt | torch.SymFloat)
            ]
            if is_refusal(error) and any(map(free_unbacked_symbols, symbolic)):
                raise NoVerdict(Outcome.REFUSED, "an entry asks about a size or number that depends on data") from None
            raise

    def _restrided(self, op: Any, args: Any, kwargs: Any, result: Any) -> Any:
        def change(own: Tensor, result: Tensor) -> Tensor:
            if all(map(guard_or_false, map(operator.eq, own.stride(), result.stride()))):
                return result
            return torch.ops.aten.copy.default(result.new_empty_strided(own.shape, own.stride()), result)  # type: ignore[no-any-return]

        self._is_off = True
        try:
            with disable_proxy_modes_tracing():
                own = op(*args, **kwargs)
            return _paired(own, result, change)
        finally:
            self._is_off = False

    def observe_directly(self, entries: Entries) -> Observation:
        context = self._context
        arguments = context.runnable.arguments(context.call)
        with Decomposing(entries, self.stage).running():
            return context.observe(context.runnable.eager, arguments)

    def compare(self, expected: Observation, actual: Observation, rerun: Callable[[], Observation]) -> None:
        try:
            super().compare(expected, actual, rerun)
        except Failed as failed:
            if not self._is_own_rounding(failed.difference, expected, actual):
                raise
            self._context.undecided = "the rounding inside an entry could explain the difference"

    def _is_own_rounding(self, difference: Difference, expected: Observation, actual: Observation) -> bool:
        """An entry rounds at each of its ops, where eager rounds once. That excuses no overflow and no NaN."""
        if difference.tolerance is None or (place := difference.place) is None:
            return False
        entries = self._table.through(
            lambda op, /, *args, **kwargs: self._table.entries[op](*args, **kwargs), self._only
        )
        names = self._context.runnable.parameters
        reverse = Comparison(
            actual, expected, names, lambda: self.observe_directly(entries), waived=self.stage.unobserved
        )
        wanted, got = as_tensor(expected.at(place)).double(), as_tensor(actual.at(place)).double()
        try:
            # Most wrong entries give the same wrong result in float64, and need no more samples than these.
            samples = torch.stack([reverse.rounding.sample(number, place) for number in range(3)]).double()
            distance = (got - wanted).abs()
            is_steady = ((samples - got).abs().amax(0) < _STEADY * distance) & (distance > difference.tolerance)
            if is_steady.any() and not reverse.rounding.reads_zero_signs:
                return False
            found = next((each for each in differences(reverse) if each.place == place), None)
        except (Undecided, RuntimeError) as error:  # as where an entry resizes a tensor
            screen(error)
            found = None
        if found:
            return found.is_excused
        return bool((same_values(wanted, got) | (wanted.isfinite() & got.isfinite())).all())

    def change(self) -> Change:
        entry = next((self._table.entries[op] for op, name in self._table.names.items() if name == self.culprit), None)
        code = getattr(inspect.unwrap(entry), "__code__", None) if entry else None
        line = self._stopped_at or (code and (code.co_filename, code.co_firstlineno))
        return Change(entry=self.culprit, main_line=line, rewrite=self.culprit)


@dataclass
class _Entries(Mapping[Any, Callable[..., Any]]):
    """Part of a table, with each call going through `call`. It is lazy, since a case meets few of many entries."""

    table: Table
    only: Collection[str] | None
    call: Callable[..., Any]

    def __contains__(self, op: object) -> bool:
        return op in self.table.names and (self.only is None or self.table.names[op] in self.only)

    def __getitem__(self, op: Any) -> Callable[..., Any]:
        return functools.partial(self.call, op)

    def __iter__(self) -> Any:
        return filter(self.__contains__, self.table.names)

    def __len__(self) -> int:
        return sum(1 for _ in self)


# Runs a case with only some of the entries.
_Lane = Callable[[Case, Collection[str]], tuple[LaneRun, _TableCaller]]


def _fails_alike(run: LaneRun, other: LaneRun) -> bool:
    ours, theirs = run.found[0].difference, other.found[0].difference if other.found else None
    return theirs is not None and (ours.kind, ours.place) == (theirs.kind, theirs.place)


def _culprit(run: LaneRun, caller: _TableCaller, lane: _Lane) -> str:
    """Leaves out the entries that the failure does not need. Of the rest, the outer ones only lead to the innermost."""
    needed = caller.taken()
    size = 0 if run.found[0].difference.kind == "hang" else len(needed) // 2
    while size:
        for left_out in [needed[at : at + size] for at in range(0, len(needed), size)]:
            kept = [name for name in needed if name not in left_out]
            if 0 < len(kept) < len(needed) and _fails_alike(run, (trial := lane(run.context.case, kept))[0]):
                needed = trial[1].taken()
        size //= 2
    return needed[-1]


def _naming(culprit: str, run: LaneRun, caller: _TableCaller) -> LaneRun:
    caller.culprit, failed = culprit, run.found[0]
    title = f"the entry for {culprit} is wrong: {failed.difference.title.replace('the pass', 'it', 1)}"
    failed.difference = replace(failed.difference, title=title)
    return run


class Tables(HookedSubject):
    holds, source, template = Table, "table", "table.py.jinja"

    @staticmethod
    def as_target(named: Any) -> Target | None:
        return Target(factory=lambda: Table(named)) if isinstance(named, Mapping) else None

    def hints(self, passes: Sequence[Pass]) -> Dictionary:
        passes[0].put_first()
        table = passes[0].function
        return read_dictionary({id(table.entries[op]): table.entries[op] for op in table.functional}.values())

    def _caller(self, context: Context) -> Caller:
        return _TableCaller(context)

    def _stand_ins(self) -> Sequence[Any]:
        return [{}]

    def _untraced(self, case: Case, only: Collection[str] | None = None) -> tuple[LaneRun, _TableCaller]:
        caller = _TableCaller(context := Context(case, self.options), only)
        run = functools.partial(caller.observe_directly, caller.entries)
        return run_lane(lambda: caller.judge(run, has_target=only != ()), context, caller), caller

    def _direct(self, case: Case, check_stability: bool, trace: bool) -> Verdict | None:
        if not case.domain.is_self_contained or case.is_called_again or case.program.dynamic:
            return None
        run, caller = self._untraced(case)
        if not run.found:
            return run.verdict(compiles=False)
        if _fails_alike(run, self._untraced(case, ())[0]):  # torch's Python versions of some ops differ from its own
            return None
        return _naming(_culprit(run, caller, self._untraced), run, caller).verdict(compiles=False)

    def _traced(
        self, case: Case, only: Collection[str] | None = None, restrides: bool = False
    ) -> tuple[LaneRun, _TableCaller]:
        caller = _TableCaller(context := Context(case, self.options, CAPTURE_ALLOWANCE), only, restrides)
        return self._run_captured(caller, context), caller

    def _captured(self, case: Case, check_stability: bool, explain: bool) -> tuple[LaneRun, Any]:
        run, caller = super()._captured(case, check_stability, explain)
        if not run.found:
            return run, caller
        # Without tracing, the search for the entry is a hundred times as fast, and layouts play no part.
        is_hang = run.found[0].difference.kind == "hang"
        if not is_hang and _fails_alike(run, (untraced := self._untraced(case))[0]):
            return _naming(_culprit(*untraced, self._untraced), run, caller), caller
        # Another layout can make a later `view` fail, or a later `reshape` copy.
        if not run.found[0].difference.is_excused and run.found[0].phase is not Phase.PASS:
            restrided = self._traced(case, restrides=True)[0]
            if not restrided.stop and all(each.difference.is_excused for each in restrided.found):
                stop = NoVerdict(Outcome.UNDECIDED, "it depends on the layout of an entry's result")
                return replace(run, found=[], stop=stop), caller
        return _naming(_culprit(run, caller, self._traced), run, caller), caller

    def shrink_judges(self, suspect: Suspect) -> tuple[ShrinkJudge, ShrinkJudge]:
        """Some faults show only in tracing, such as an entry that branches on a value."""
        quick, exact = super().shrink_judges(suspect)
        if quick is exact or suspect.failure.fatal or suspect.failure.kind == "hang":
            return quick, exact
        found = quick.screen([suspect.case])[0].failure
        return quick if found and is_same_failure(found, suspect.failure) else exact, exact
