"""Oracles over what two runs did. Each is one function, and they are asked in the order of ORACLES."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from magi_fuzz.oracles.comparisons import are_close, share_storage, value_change
from magi_fuzz.oracles.difference import Difference, Place, Undecided
from magi_fuzz.oracles.kinds import KINDS, Compare
from magi_fuzz.oracles.observation import Observation
from magi_fuzz.oracles.rounding.envelope import Envelope, Fit, Sides, as_tensor
from magi_fuzz.oracles.rounding.twins import is_inexact
from magi_fuzz.program.printer import nested
from magi_fuzz.program.tensors import bytes_touched, dtype_name, is_plain_tensor, same_values, storage_key

_SLIGHT, _MOST_SHOWN = 1e-4, 12
_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass
class Comparison:
    expected: Observation
    actual: Observation
    parameters: Sequence[str]
    rerun: Callable[[], Observation]
    # Whether `actual` came from a compiler, which may keep intermediates in higher precision.
    fused: bool = False
    # What the target allows itself: kinds of difference, and an error beyond rounding.
    waived: Collection[str] = ()
    rtol: float = 0.0
    atol: float = 0.0
    # The positions of the inputs that the graph has a copy of, so that it shares storage with none of them.
    copied: Collection[int] = ()
    # Whether a share of the largest value stands in for what rounding explains.
    is_rough: bool = False
    undecided: Undecided | None = None
    zero_signs: list[Difference] = field(default_factory=list)
    # Places that already have a difference, which later oracles pass over.
    faulted: set[Place | None] = field(default_factory=set)

    @cached_property
    def rounding(self) -> Envelope:
        return Envelope(self.rerun, self.fused, self._differing)

    @cached_property
    def rounding_and_zero_signs(self) -> Envelope:
        return Envelope(self.rerun, self.fused, self._differing, flip_zeros=True)

    def sides(self, place: Place) -> tuple[Any, Any]:
        """As their values are compared. Of a storage, that is only what no input shows."""
        left, right = self.expected.at(place), self.actual.at(place)
        if place.part == "storage":
            right = right.where(self._spare(place.index).to(right.device), left)
        # The target may waive a change of dtype.
        return left, right.to(left.dtype) if isinstance(left, Tensor) else right

    def _spare(self, index: int) -> Tensor:
        whole = self.expected.at(Place("storage", index))
        is_shown = torch.zeros(whole.untyped_storage().nbytes(), dtype=torch.bool)
        for view in self.expected.inputs:
            if isinstance(view, Tensor) and view.numel() and share_storage(view, whole):
                is_shown[bytes_touched(view)] = True
        is_spare = ~is_shown[: whole.nbytes].view(-1, whole.element_size()).any(1)
        # Memory that a user's file never initialised is not the same from one run to the next.
        return is_spare & same_values(self.expected.storages_before[index], self.actual.storages_before[index]).cpu()

    def storages(self) -> Iterator[Place]:
        """Those that are larger than their inputs, alike in form on both sides, and not left the same."""
        for index, before in self.expected.storages_before.items():
            place = Place("storage", index)
            if index in self.actual.storages_before:
                left, right = self.expected.at(place), self.actual.at(place)
                is_alike = left.shape == right.shape == before.shape and left.dtype == right.dtype
                yield from [place] if is_alike and not _identical(left, right) else []

    def gradients(self) -> Iterator[Place]:
        pairs = enumerate(zip(self.expected.gradients, self.actual.gradients, strict=True))
        return (Place("gradient", at) for at, (left, right) in pairs if left is not None or right is not None)

    @cached_property
    def _differing(self) -> dict[Place, Sides]:
        outputs = range(min(len(self.expected.outputs), len(self.actual.outputs)))
        places = [Place("output", at) for at in outputs] + [
            Place("input", at) for at in range(len(self.expected.inputs))
        ]
        found = {}
        for place in (*places, *self.storages(), *self.gradients()):
            if _are_comparable(self.expected.at(place), self.actual.at(place)):
                left, right = self.sides(place)
                if not _identical(left, right):
                    found[place] = Sides(as_tensor(left), as_tensor(right), self.usual_size(place))
        return found

    def usual_size(self, place: Place) -> float:
        """Of the gradients, for a gradient, and otherwise of the inputs."""
        return self._usual_sizes[place.part == "gradient"]

    @cached_property
    def _usual_sizes(self) -> list[float]:
        def usual(values: Sequence[Any]) -> float:
            tensors = [
                as_tensor(each) for each in values if is_plain_tensor(each) and is_inexact(each) and each.numel()
            ]
            return statistics.median_low(
                [float(each.double().abs().nan_to_num(0, 0).mean()) for each in tensors] or [0]
            )

        return [usual(self.expected.inputs), usual(self.expected.gradients)]

    def name(self, place: Place) -> str:
        if place.part == "output":
            return f"output {place.index}"
        parameter = self.parameters[place.index]
        return f"input {parameter}" if place.part == "input" else f"the {place.part} of {parameter}"

    def outputs(self) -> Iterator[tuple[Place, Any]]:
        """The expected ones."""
        places = ((Place("output", index), value) for index, value in enumerate(self.expected.outputs))
        return (each for each in places if each[0] not in self.faulted)

    def change(self, kind: str, place: Place) -> Difference | None:
        """What the kind's own comparison finds there."""
        predicate = KINDS[kind].comparison(self.expected.at(place), self.actual.at(place))
        return self.difference(kind, place, predicate) if predicate else None

    def changes(self, kind: str) -> Iterator[Difference]:
        """Among the outputs that are tensors."""
        places = (place for place, expected in self.outputs() if isinstance(expected, Tensor))
        return filter(None, (self.change(kind, place) for place in places))

    def difference(self, kind: str, place: Place, predicate: str, **details: Any) -> Difference:
        expected, actual = describe(self.expected.at(place)), describe(self.actual.at(place))
        return Difference(kind, f"{self.name(place)} {predicate}", expected, actual, place, **details)


def describe(value: Any) -> str:
    if not isinstance(value, Tensor):
        return repr(value)
    flat = [_number(item, value.dtype) for item in value.detach().flatten()[:_MOST_SHOWN].tolist()]
    values = f"[{', '.join(flat)}, ...]" if value.numel() > _MOST_SHOWN else f"[{', '.join(flat)}]"
    if (
        value.numel() > 3
        and len(set(flat)) == 1
        and same_values(wide := value.detach().flatten().cpu().to(torch.complex128), wide[0]).all()
    ):
        values = f"all {flat[0]}"
    elif value.dim() > 1 and 1 < value.numel() <= _MOST_SHOWN:
        values = str(nested(flat, tuple(value.shape))).replace("'", "")
    layout = "" if value.is_contiguous() else f" strides {list(value.stride())}"
    grad = " requires_grad" if value.requires_grad else ""
    return f"{dtype_name(value.dtype)}{list(value.shape)}{layout}{grad} = {values}"


def _number(value: Any, dtype: torch.dtype) -> str:
    """The shortest text that reads back as the same value of `dtype`."""
    if isinstance(value, float) and not value.is_integer():
        for digits in range(3, 10):
            if torch.tensor(float(f"{value:.{digits}g}"), dtype=dtype).item() == value:
                return f"{value:.{digits}g}"
    return repr(value)


def _are_comparable(left: Any, right: Any) -> bool:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return (left.shape, left.device) == (right.shape, right.device)
    return isinstance(left, int | float | complex) and type(left) is type(right)


def _identical(left: Any, right: Any) -> bool:
    if not isinstance(left, Tensor):
        return repr(left) == repr(right)
    if left.is_complex():
        left, right = as_tensor(left), as_tensor(right)
    if left.is_floating_point():
        bits = _SAME_WIDTH[left.element_size()]
        left, right = left.resolve_neg().view(bits), right.resolve_neg().view(bits)
    return torch.equal(left, right)


def _worst(comparison: Comparison, kind: str, place: Place, expected: Tensor, actual: Tensor, fit: Fit) -> Difference:
    distance = (actual.double() - expected.double()).abs().nan_to_num(torch.inf, torch.inf).where(fit.outside, -1.0)
    element = tuple(int(index) for index in torch.unravel_index(distance.argmax(), distance.shape or (1,)))
    element = element[: expected.dim()]
    got, wanted = (_number(side[element].item(), side.dtype) for side in (actual, expected))
    at = f" at {list(element)}" if expected.numel() > 1 else ""
    # Of a storage, only what no input shows has been judged.
    whole = place.part != "storage" and (fit.slack.max() < distance[element] or fit.slack.max() == 0)
    tolerance = float(fit.slack.max() if whole else min(fit.slack[element], distance[element] * 0.99))
    predicate = f"{'ends as' if place.part in ('input', 'storage') else 'is'} {got}{at}, expected {wanted}"
    is_slight = bool(distance[element] < _SLIGHT * expected[element].double().abs())
    details = {"tolerance": tolerance, "element": () if whole else element, "is_slight": is_slight}
    return comparison.difference(kind, place, predicate, **details)


def _numbers(comparison: Comparison, kind: str, place: Place) -> Iterator[Difference]:
    """A difference in values that neither rounding nor the sign of a zero explains."""
    left, right = comparison.sides(place)
    if kind in comparison.waived or _identical(left, right):
        return
    if not value_change(left, right):
        if predicate := KINDS["signed-zero"].comparison(left, right):
            comparison.zero_signs.append(comparison.difference("signed-zero", place, predicate, tolerance=0.0))
        return
    expected, actual = as_tensor(left), as_tensor(right)
    allowed = (comparison.atol + comparison.rtol * expected.double().abs()).nan_to_num(0.0, 0.0)
    if (close := are_close(expected, actual, allowed)).all():
        return
    if comparison.is_rough:
        allowed = allowed + _SLIGHT * expected.double().abs().nan_to_num(0.0, 0.0).max()
        if (outside := ~are_close(expected, actual, allowed)).any():
            yield _worst(comparison, kind, place, expected, actual, Fit(outside, allowed, ~outside))
        return
    try:
        fit = comparison.rounding.fit(place)
        fit = replace(fit, outside=fit.outside & ~close, slack=fit.slack.maximum(allowed))
        if not fit.outside.any():
            if (fit.undecided & ~close).any():
                raise Undecided(fit.reason)
        elif _may_follow_from_zero_signs(comparison, place):
            if not comparison.rounding_and_zero_signs.has_met(place, actual, fit.outside):
                raise Undecided("the sign of a zero could change the result entirely")
            comparison.zero_signs.append(_worst(comparison, "signed-zero", place, expected, actual, fit))
        else:
            yield _worst(comparison, kind, place, expected, actual, fit)
    except Undecided as reason:
        comparison.undecided = reason


def _may_follow_from_zero_signs(comparison: Comparison, place: Place) -> bool:
    if not comparison.rounding.reads_zero_signs:
        return False
    return not comparison.rounding_and_zero_signs.fit(place).outside.any()


def types(comparison: Comparison) -> Iterator[Difference]:
    wanted, got = len(comparison.expected.outputs), len(comparison.actual.outputs)
    if wanted != got:
        yield Difference("type", f"there are {got} outputs, expected {wanted}", fact="len(outputs)")
    else:
        yield from filter(None, (comparison.change("type", place) for place, _ in comparison.outputs()))


def dtypes(comparison: Comparison) -> Iterator[Difference]:
    return comparison.changes("dtype")


def shapes(comparison: Comparison) -> Iterator[Difference]:
    for place, expected in comparison.outputs():
        if not (difference := comparison.change("shape", place)):
            continue
        if expected.dim() == comparison.actual.at(place).dim() and (doubt := comparison.rounding.doubt_about_sizes()):
            comparison.undecided = Undecided(doubt)
            comparison.faulted.add(place)
        else:
            yield difference


def values(comparison: Comparison) -> Iterator[Difference]:
    for place, expected in comparison.outputs():
        if expected is not None:
            yield from _numbers(comparison, "value", place)


def _form_or_numbers(comparison: Comparison, kind: str, place: Place) -> Iterable[Difference]:
    return [difference] if (difference := comparison.change(kind, place)) else _numbers(comparison, kind, place)


def mutations(comparison: Comparison) -> Iterator[Difference]:
    for index, expected in enumerate(comparison.expected.inputs):
        if isinstance(expected, Tensor):
            yield from _form_or_numbers(comparison, "mutation", Place("input", index))


def stray_writes(comparison: Comparison) -> Iterator[Difference]:
    """To an input's storage, outside every input that views it."""
    for place in comparison.storages():
        yield from _numbers(comparison, "mutation", place)


def _storages(observation: Observation) -> dict[Place, int]:
    return {
        Place(part, index): storage_key(value)
        for part, group in (("input", observation.inputs), ("output", observation.outputs))
        for index, value in enumerate(group)
        if isinstance(value, Tensor) and value.numel()
    }


def aliases(comparison: Comparison) -> Iterator[Difference]:
    expected, actual = _storages(comparison.expected), _storages(comparison.actual)
    if len(set(expected.values())) == len(set(actual.values())) == len(expected) == len(actual):
        return
    copied = {Place("input", index) for index in comparison.copied}
    for first, second in combinations((place for place in expected if place in actual and place not in copied), 2):
        shared, is_shared = (
            share_storage(run.at(first), run.at(second)) for run in (comparison.expected, comparison.actual)
        )
        if shared != is_shared:
            title = f"{comparison.name(second)} {'no longer' if shared else 'now'} shares storage with "
            states, fact = ("shared storage", "separate storage"), f"share_storage({first.code}, {second.code})"
            yield Difference("alias", title + comparison.name(first), states[not shared], states[shared], second, fact)


def layouts(comparison: Comparison) -> Iterator[Difference]:
    """Strides, and the kinds that were added from outside."""
    for kind in ("stride", *(kind.name for kind in KINDS.values() if callable(kind.compare))):
        yield from comparison.changes(kind)


def gradients(comparison: Comparison) -> Iterator[Difference]:
    expected, actual = comparison.expected, comparison.actual
    for index, (wanted, got) in enumerate(zip(expected.requires_grad, actual.requires_grad, strict=True)):
        if wanted != got and (place := Place("output", index)) not in comparison.faulted:
            predicate = f"{'now' if got else 'no longer'} requires a gradient"
            yield comparison.difference("gradient", place, predicate, fact=f"wants_gradient({place.code})")
    for place in comparison.gradients():
        if Place("input", place.index) not in comparison.faulted:
            yield from _form_or_numbers(comparison, "gradient", place)


def signed_zeros(comparison: Comparison) -> Iterator[Difference]:
    return iter(comparison.zero_signs)


ORACLES = (types, dtypes, shapes, values, mutations, stray_writes, aliases, layouts, gradients, signed_zeros)


def comparisons_for(difference: Difference, waived: Collection[str]) -> list[Compare]:
    """Those that find it again, with the ones that it takes for granted. Each is asked only if the last has passed."""
    kinds = dict.fromkeys(("type", "dtype", "shape", difference.symptom or difference.kind))
    found = [KINDS[name].comparison for name in kinds if KINDS[name].compare and name not in waived]
    found += [] if difference.tolerance is None else [value_change]
    return found if difference.place and not difference.fact else []


def differences(comparison: Comparison) -> Iterator[Difference]:
    """The first at each place. Afterwards, `comparison.undecided` says whether some value could not be judged."""
    for difference in (difference for oracle in ORACLES for difference in oracle(comparison)):
        is_waived = difference.kind in comparison.waived
        if not is_waived:
            yield difference
        elif difference.kind in ("type", "shape"):
            comparison.undecided = Undecided(f"the {difference.kind} differs, which the target waives")
        else:
            continue
        if difference.place is None:  # the outputs cannot be paired
            return
        comparison.faulted.add(difference.place)
