"""A program under construction, with the real value of everything in it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from magi_fuzz import assumptions
from magi_fuzz.assumptions.checks import broken_by_call, broken_by_input
from magi_fuzz.generators import inputs
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.choices import Rejected as Rejected
from magi_fuzz.generators.inputs import ANY_RANK, Shape
from magi_fuzz.program import interpreter
from magi_fuzz.program.checked import check_restructuring, checked_call
from magi_fuzz.program.data import Program
from magi_fuzz.program.defined import DefinedOnly, overlaps_itself
from magi_fuzz.program.dtypes import DIFFERENTIABLE, DTYPE_INFO, DTYPES, USUAL, dtype_name
from magi_fuzz.program.form import check_layer, is_fitting_wrapper
from magi_fuzz.program.inputs import BUFFER, CONSTANT, EXPLICIT_LIMIT, PARAMETER, Scalar, Shared, TensorInput
from magi_fuzz.program.ops import is_in_place, writes
from magi_fuzz.program.steps import RESTRUCTURING, Block, Ref, Step
from magi_fuzz.program.tensors import has_spare_storage, materialise, storage_key, storage_of, view_of

_ENOUGH_INPUTS = 4
_name_of = functools.cache(dtype_name)


@dataclass(frozen=True)
class Options:
    min_ops: int = 2
    max_ops: int = 12
    dtypes: Sequence[str] = field(default_factory=lambda: USUAL)
    gradients: bool = True
    # The dtypes that `.item()` is called on.
    item_dtypes: Sequence[str] = field(default_factory=lambda: DTYPES)
    shared_inputs: bool = True
    # Sizes in the thousands, for the compiled lane.
    large: bool = False
    # A theme's name, which then makes about half of the steps.
    theme: str | None = None
    # Symbolic sizes, size queries, and calls at several sizes.
    dynamic: bool = False
    # A `cond` or a `while_loop`, perhaps nested, where it fits in `max_ops`.
    control_flow: bool = False
    # How far past `max_ops` a motif or a block that has begun may go.
    spare_ops: int = 0
    # Overloads from `torch.library`, which then make about a fifth of the steps.
    custom_ops: tuple[Any, ...] = ()
    # What a pass mentions: the names of rows in the table, numbers, and Inductor's patterns for the theme PATTERN.
    favoured: frozenset[str] = frozenset()
    numbers: tuple[float, ...] = ()
    patterns: tuple[Any, ...] = ()
    # Rows that only some programs favour, such as those of a long list of ops that the pass tolerates.
    sometimes_favoured: frozenset[str] = frozenset()
    # For a compiler: its own themes, more gradients, and more of the dtypes that models seldom use.
    hunting: bool = False
    # How often a program is a module, with weights and layers; the layers that a pass mentions; and whether they train.
    modules: float = 0.0
    layers: frozenset[str] = frozenset()
    training: bool = True
    weight_gradients: bool = True
    writes: bool = True
    strided_inputs: bool = True
    # The dtypes to which programs quantise with a computed scale.
    quantised: tuple[str, ...] = ()
    # With more than one, programs hold collectives.
    ranks: int = 1
    # Given a dtype that it should prefer, it makes a short program from one of torch's own test samples.
    samples: Callable[[Choices, str], Program] | None = None
    # No input or step breaks these assumptions.
    assumed: frozenset[str] = frozenset()
    example_ranks: assumptions.CallRanks = frozenset()


@dataclass(frozen=True)
class Style:
    """What one program is made of, within the options."""

    options: Options
    main_dtype: str
    # How often a new input has another dtype than the main one, or than its partner.
    mixing: float
    exact: bool
    gradients: bool
    shared_inputs: bool
    # How often a new input has another layout than the row-major one.
    strided: float = 0.22
    # The names of the ops that are chosen most.
    favoured: frozenset[str] = frozenset()
    # How often a new tensor, after the first, belongs to the module; and whether its layers are in training mode.
    state: float = 0.0
    training: bool = False


@dataclass(eq=False, slots=True)
class Value:
    ref: Ref
    real: Any
    # None for a Python scalar.
    dtype: str | None
    shape: Shape
    is_input: bool = False
    uses: int = 0
    # Whether it is an output. None leaves that to chance.
    returned: bool | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass
class Draft:
    """A block under construction."""

    parameters: list[Value]
    steps: list[Step]

    def returning(self, results: Sequence[Value], as_tuple: bool) -> Block:
        names = tuple(value.ref.name for value in results)
        parameters = tuple(value.ref.name for value in self.parameters)
        return Block(parameters, tuple(self.steps), names if as_tuple else names[0])


class Builder:
    def __init__(self, choices: Choices, style: Style, max_steps: int) -> None:
        self.choices, self.style, self.options, self.max_steps = choices, style, style.options, max_steps
        self.steps: list[Step] = []
        self.tensors: list[Value] = []
        self.scalars: list[Value] = []
        # When set, the next call of `tensor` returns it if it fits: this is how steps are chained on purpose.
        self.focus: Value | None = None
        self._inputs: dict[str, TensorInput] = {}
        self._storages: dict[str, torch.Tensor] = {}
        self._reals: dict[str, Any] = {}
        self._values: dict[str, Value] = {}
        # Inside a block: the storages that it did not make, and the names that it did.
        self._foreign: set[int] | None = None
        self._local: set[str] = set()
        self._read_only: set[int] = set()
        self.length = self.last_dim = 0

    def dtype(self, among: Sequence[str] = DTYPES, like: str | None = None) -> str:
        preferred = like or self.style.main_dtype
        if preferred in among and not self.choices.chance(self.style.mixing):
            return preferred
        return self.any_dtype(among)

    def any_dtype(self, among: Sequence[str] = DTYPES) -> str:
        return self.choices.pick([dtype for dtype in among if dtype in self.options.dtypes])

    def shape(self, ranks: range = ANY_RANK) -> Shape:
        if self.tensors and self.choices.chance(0.4) and (other := self.choices.pick(self.tensors)).rank in ranks:
            return other.shape
        assumed = self.options.assumed
        ranks = range(max(ranks.start, assumptions.NO_0D in assumed), ranks.stop) or ranks
        shape = inputs.shape(self.choices, ranks, self.options.large)
        if self.options.hunting and shape and not self.options.large and self.choices.chance(0.15):
            shape = inputs.vectorised(self.choices, shape)
        return tuple(size or 1 for size in shape) if assumptions.NONEMPTY in assumed else shape

    def new_input(self, dtype: str, shape: Shape, values: Sequence[Scalar] | None = None) -> Value:
        if dtype not in self.options.dtypes or torch.Size(shape).numel() > inputs.MOST_ELEMENTS:
            raise Rejected
        if self.style.state and self._has_input and self.choices.chance(self.style.state):
            roles = (BUFFER, CONSTANT, *[PARAMETER] * (4 if dtype in DIFFERENTIABLE and values is None else 0))
            return self.new_state(self.choices.pick(roles), dtype, shape, values)
        if values is not None:
            return self.add_input(TensorInput(dtype, shape, tuple(values)))
        spec = self._sharing(dtype, shape) or inputs.tensor(
            self.choices, dtype, shape, self.style.exact, self.style.strided
        )
        if self.options.hunting and self.options.strided_inputs:
            spec = inputs.often_channels_last(self.choices, spec)
        may_need_gradient = self.style.gradients and dtype in DIFFERENTIABLE and self._foreign is None
        if may_need_gradient and not isinstance(spec.data, Shared) and self.choices.chance(0.6):
            spec = replace(spec, requires_grad=True)
        return self.add_input(spec)

    @property
    def _has_input(self) -> bool:
        return not all(spec.role for spec in self._inputs.values())

    def new_state(self, role: str, dtype: str, shape: Shape, values: Sequence[Scalar] | None = None) -> Value:
        if torch.Size(shape).numel() > inputs.MOST_ELEMENTS or (role == PARAMETER and dtype not in DIFFERENTIABLE):
            raise Rejected
        trains = role == PARAMETER and self.style.gradients and self.options.weight_gradients and self._foreign is None
        data = inputs.weights(self.choices, dtype, torch.Size(shape).numel(), self.style.exact)
        return self.add_input(
            TensorInput(dtype, shape, data if values is None else tuple(values), None, 0, trains, role)
        )

    def role_of(self, value: Value) -> str:
        return self._inputs[value.ref.name].role if value.is_input else ""

    def add_input(self, spec: TensorInput) -> Value:
        name, assumed, storage = f"x{len(self._inputs)}", self.options.assumed, storage_of(spec, self._storages)
        if assumed and broken_by_input(spec, view_of(spec, storage), assumed):
            raise Rejected
        self._inputs[name], self._storages[name] = spec, storage
        if spec.role in (PARAMETER, CONSTANT) or (not spec.role and assumptions.NO_WRITES in assumed):
            self._read_only.add(storage_key(self._storages[name]))
        if self._foreign is not None:
            self._foreign.add(storage_key(self._storages[name]))
        return self._define(name, view_of(spec, self._storages[name]), is_input=True)

    def add_flag(self, state: bool) -> Value:
        """A 0-d bool input, whatever dtypes the program is made of."""
        flag = self.add_input(TensorInput("bool", (), (state,)))
        self.withdraw([flag])
        return flag

    def withdraw(self, values: Sequence[Value]) -> None:
        """Later steps will not choose these."""
        self.tensors = [value for value in self.tensors if value not in values]
        self.scalars = [value for value in self.scalars if value not in values]

    def value_of(self, ref: Ref) -> Value:
        return self._values[ref.name]

    def retract(self, value: Value) -> None:
        """Takes back the step that made a value which nothing has read."""
        if not value.uses:
            self.steps[:] = [step for step in self.steps if step.result != value.ref.name]
            self.length -= 1
            self.withdraw([value])
            self._local.add(value.ref.name)

    def owns(self, value: Value) -> bool:
        """Whether it may be written to: it is no weight, and the block under construction, if any, made it."""
        if self._read_only and value.dtype and storage_key(value.real) in self._read_only:
            return False
        return self._foreign is None or (not value.is_input and storage_key(value.real) not in self._foreign)

    def capturable(self, beside: Value | None = None) -> list[Value]:
        """What the blocks of one step may read: tensors that need no gradient, and that share no storage."""
        found = {storage_key(value.real): value for value in self.tensors if not value.real.requires_grad}
        return [value for key, value in found.items() if beside is None or key != storage_key(beside.real)]

    @contextlib.contextmanager
    def block(self, outer: Sequence[Value], like: Sequence[Value] = ()) -> Iterator[Draft]:
        """Steps go to a new block, which reads `outer` and has a parameter for each value in `like`."""
        saved = self.steps, self.tensors, self.scalars, self._foreign
        known = set(self._values)
        self.steps, self.tensors, self.scalars = [], list(outer), []
        try:
            parameters = [self._define(f"v{len(self._values)}", value.real.clone()) for value in like]
            self._foreign = {storage_key(value.real) for value in self.tensors}
            yield Draft(parameters, self.steps)
        finally:
            self.steps, self.tensors, self.scalars, self._foreign = saved
            self._local |= {name for name in self._values if name not in known and name not in self._inputs}
            self.focus = None

    def symbolic(self, sizes: Sequence[int]) -> tuple[int | Value, ...]:
        """With symbolic sizes, most of these are asked of a tensor that has them, so that they follow the inputs."""

        def asked(size: int) -> int | Value:
            places = [(x, dim) for x in self.tensors for dim, length in enumerate(x.shape) if length == size > 1]
            if not places or not self.choices.chance(0.8):
                return size
            return self.compute("Tensor.size", self.choices.pick(places), total=True)

        return tuple(map(asked, sizes) if self.options.dynamic else sizes)

    def _sharing(self, dtype: str, shape: Shape) -> TensorInput | None:
        if not self.style.shared_inputs or self._foreign is not None:
            return None
        count = torch.Size(shape).numel()
        for name, owner in self._inputs.items():
            if owner.dtype == dtype and 0 < count <= owner.stored and not (owner.requires_grad or owner.role):
                return TensorInput(dtype, shape, Shared(name), offset=self.choices.between(0, owner.stored - count))
        return None

    def existing(self, fits: Callable[[Value], bool]) -> Value | None:
        """A tensor that fits, most often a recent one that nothing uses yet."""
        found = [value for value in self.tensors if fits(value)]
        if not found:
            return None
        unused = [value for value in found if not value.uses and not value.is_input]
        return unused[-1] if unused and self.choices.chance(0.7) else self.choices.pick(found)

    def _reuse(self, fits: Callable[[Value], bool], fresh: float) -> Value | None:
        if len(self._inputs) < _ENOUGH_INPUTS and self.choices.chance(fresh):
            return None
        return self.existing(fits)

    def tensor(self, dtypes: Sequence[str] = DTYPES, ranks: range = ANY_RANK) -> Value:
        """A first operand."""
        focus, self.focus = self.focus, None
        if focus is not None and focus.dtype in dtypes and focus.rank in ranks:
            return focus
        found = self._reuse(lambda value: value.dtype in dtypes and value.rank in ranks, fresh=0.1)
        return found or self.new_input(self.dtype(dtypes), self.shape(ranks))

    def destination(self, dtypes: Sequence[str] = DTYPES, ranks: range = ANY_RANK) -> Value:
        """A tensor to write to. Order matters most for one that earlier steps read, so those are preferred."""
        focus, self.focus = self.focus, None
        found = [
            value
            for value in self.tensors
            if value.dtype in dtypes
            and value.rank in ranks
            and not (value.is_input and value.real.requires_grad)
            and not overlaps_itself(value.real)
            and self.owns(value)
        ]
        if focus is not None and focus in found:
            return focus
        if found and not self.choices.chance(0.15):
            return self.choices.weighted(found, [1 + (value.uses > 0) + value.is_input for value in found])
        return self.new_input(self.dtype(dtypes), self.shape(ranks))

    def exactly(self, shape: Shape, dtype: str | None) -> Value:
        assert dtype is not None
        found = self._reuse(lambda value: value.shape == shape and value.dtype == dtype, fresh=0.4)
        return found or self.new_input(dtype, shape)

    def partner(self, first: Value, dtypes: Sequence[str] = DTYPES, grow: bool = True) -> Value:
        """A tensor that broadcasts with `first`; without `grow`, one that broadcasts to its shape."""
        dtype = self.dtype(dtypes, like=first.dtype)

        def fits(other: Value) -> bool:
            if other.dtype != dtype or (other is first and not allow_same) or (not grow and other.rank > first.rank):
                return False
            pairs = zip(reversed(first.shape), reversed(other.shape), strict=False)
            return all(theirs in (1, ours) or (grow and ours == 1 and theirs < 16) for ours, theirs in pairs)

        allow_same = self.choices.chance(0.25)
        if found := self._reuse(fits, fresh=0.25):
            return found
        shape = first.shape
        if self.choices.chance(0.35):
            shape = tuple(
                1 if self.choices.chance(0.3) else size for size in shape[self.choices.below(first.rank + 1) :]
            )
            if grow and first.rank < 3 and self.choices.chance(0.3):
                shape = (self.choices.between(1, 3), *first.shape)
        return self.new_input(dtype, shape)

    def indices(self, shape: Shape, limit: int, unique: bool = False) -> Value:
        """An int64 input of positions below `limit`; with `unique`, none is repeated."""
        count = torch.Size(shape).numel()
        if not limit or count > EXPLICIT_LIMIT or (unique and count > limit):
            raise Rejected
        if unique:
            start = self.choices.below(limit - count + 1)
            return self.new_input("int64", shape, self.choices.shuffled(range(start, start + count)))
        return self.new_input("int64", shape, [self.choices.below(limit) for _ in range(count)])

    def emit(self, op: str, args: Sequence[Any], kwargs: dict[str, Any] | None = None, *, total: bool = False) -> Any:
        """Runs and records a step, giving its Value, a list of them, or None. Arguments may hold Values.

        `total` skips the checks for undefined behaviour, for an op that has none.
        """
        if self.length >= self.max_steps:
            raise Rejected
        step = Step(op, tuple(args), kwargs or {}).map_leaves(lambda leaf: leaf.ref if type(leaf) is Value else leaf)
        mutates = not step.is_custom and is_in_place(step)
        if mutates and not (self.options.writes and all(self.owns(self._values[name]) for name in writes(step))):
            raise Rejected
        if mutates and self._breaks(step, None):  # asked first, since a write cannot be taken back
            raise Rejected
        if step.is_custom and self._read_only and not all(self.owns(self._values[name]) for name in writes(step)):
            raise Rejected
        try:
            if step.is_wrapper and not is_fitting_wrapper(replace(step, result="result")):
                raise Rejected
            if step.is_layer:
                check_layer(step, self._inputs)
            if "strided" in step.name or "resize" in step.name:
                _check_use_of_storage(step, self._reals)
            check_restructuring(step, self._reals, (self._reals[name] for name in self._inputs))
            with contextlib.nullcontext() if total and not mutates and not self.options.large else DefinedOnly():
                result = checked_call(step, self._reals)
            has_parts = isinstance(result, tuple | list) and not isinstance(result, torch.Size)
            parts = () if mutates or result is None else result if has_parts else (result,)
            acceptable = len(parts) <= 4 and all(map(self._acceptable, parts))
            acceptable = acceptable and (mutates or not self._breaks(step, result))
        except Exception as refusal:
            raise Rejected from refusal
        if not acceptable:
            raise Rejected
        if mutates and self.style.gradients:
            self.tensors = [value for value in self.tensors if _still_usable(value.real)]
        if step.name in RESTRUCTURING:
            for value in self.tensors:
                value.shape = tuple(value.real.shape)
        self.length += 1
        names = [f"v{len(self._values) + position}" for position in range(len(parts))]
        for name in step.reads:
            self._values[name].uses += 1
        values = [self._define(name, part) for name, part in zip(names, parts, strict=True)]
        if has_parts:
            self.steps.append(Step(op, step.args, step.kwargs, tuple(names) or None))
            return values
        self.steps.append(Step(op, step.args, step.kwargs, names[0] if names else None))
        return values[0] if values else None

    def compute(self, op: str, args: Sequence[Any], kwargs: dict[str, Any] | None = None, total: bool = False) -> Value:
        """`emit`, for a step that must have one result."""
        if not isinstance(result := self.emit(op, args, kwargs, total=total), Value):
            raise Rejected
        return result

    def _breaks(self, step: Step, result: Any) -> bool:
        assumed, ranks = self.options.assumed, self.options.example_ranks
        return bool(assumed and broken_by_call(step, self._reals, result, ranks, assumed))

    def _acceptable(self, result: Any) -> bool:
        if not isinstance(result, torch.Tensor):
            return True
        dtype = DTYPE_INFO.get(_name_of(result.dtype))
        if dtype is None or result.dim() > 5 or result.numel() > inputs.MOST_ELEMENTS:
            return False
        # An all-NaN value hides every fault downstream of it.
        suspect = dtype.kind is float and result.numel() > 1 and (not dtype.has_arithmetic or result.max().isnan())
        return not (suspect and result.isnan().all())

    def _define(self, name: str, real: Any, is_input: bool = False) -> Value:
        if isinstance(real, torch.Tensor):
            value = Value(Ref(name), real, _name_of(real.dtype), tuple(real.shape), is_input)
            self.tensors.append(value)
        else:
            value = Value(Ref(name), real, None, ())
            self.scalars += [] if isinstance(real, torch.Size) else [value]
        self._reals[name], self._values[name] = real, value
        return value

    def finish(self) -> Program:
        """Returns most results that nothing used, and now and then one that something did."""
        values = [v for name, v in self._values.items() if name not in self._local and type(v.real) is not torch.Size]
        outputs = list(filter(self._is_returned, values))
        outputs = outputs or [value for value in values if not value.is_input][-1:]
        needed = {name for step in self.steps for name in step.reads} | {value.ref.name for value in outputs}
        needed |= {spec.data.name for spec in self._inputs.values() if isinstance(spec.data, Shared)}
        call = {name: spec for name, spec in self._inputs.items() if name in needed}
        program = Program((call,), tuple(self.steps), tuple(value.ref.name for value in outputs))
        is_broken = self.style.gradients and not self._differentiable(program, outputs)
        return program.without_gradients() if is_broken else program

    def _is_returned(self, value: Value) -> bool:
        if value.returned is not None:
            return value.returned
        return self.choices.chance((0.02 if value.is_input else 0.1) if value.uses else 0.0 if value.is_input else 0.92)

    def _differentiable(self, program: Program, outputs: list[Value]) -> bool:
        """False if backward fails, as it does when a step overwrote a tensor that autograd saved."""
        given = [self._reals[name] for name in program.parameters]
        results: Sequence[Any] = [value.real for value in outputs]
        try:
            # Autograd refuses some writes to views unless `_still_usable` has looked, and misses some under a mode.
            if program.mutates and program.has_gradients:
                results = interpreter.run(program, given := materialise(program.calls[0]))
            leaves = [x for name, x in zip(program.parameters, given, strict=True) if self._inputs[name].requires_grad]
            roots = [x for x in results if getattr(x, "requires_grad", False)] + [x for x in given if x.grad_fn]
            if leaves and roots:
                torch.autograd.grad(roots, leaves, [torch.ones_like(root) for root in roots], allow_unused=True)
        except (RuntimeError, IndexError, ValueError, AssertionError):
            return False
        return True


def _still_usable(tensor: torch.Tensor) -> bool:
    """Autograd forbids any use of a piece from `split` or the like once its base has been written to."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return False
    return True


def _check_use_of_storage(step: Step, values: dict[str, Any]) -> None:
    """A compiler may lay a tensor out in its own way, and keeps nothing of a storage that the tensor does not show."""
    x = values[step.reads[0]] if step.reads and "empty" not in step.name else None
    if x is not None and (has_spare_storage(x) or not x.is_contiguous()):
        raise Rejected
    if x is not None and "resize" in step.name:
        size = interpreter.evaluate(step.args[1], values)
        if torch.Size(getattr(size, "shape", size)).numel() > x.numel():
            raise Rejected
