"""What must hold whichever random numbers a compiler draws. Repro scripts hold a copy, so it needs only torch.

Each side is run under several seeds. Nothing is reported unless sound code would be as good as certain not to show it.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch

from magi_fuzz.oracles.observation import cotangent, wants_gradient
from magi_fuzz.program.tensors import storage_key

# Given a seed, and a function that may first write to the inputs: the inputs, outputs and gradients of one call.
Side = Callable[[int, Callable[[list[Any]], object]], tuple[Any, Any, Any]]
# Its kind, what tells it from other faults, and a sentence.
Fault = tuple[str, str, str]

# If both sides drew alike, all of one's figures would lie beyond all of the other's once in 10**13 times.
SEEDS = 24
# A gradient is cleared by the first few.
FIRST_SEEDS = 2


def results_of(side: Side, seed: int) -> dict[str, torch.Tensor]:
    inputs, outputs, _ = side(seed, len)
    named = [
        (f"{part} {at}", each)
        for part, group in (("output", outputs), ("input", inputs))
        for at, each in enumerate(group)
    ]
    real = [(name, each) for name, each in named if isinstance(each, torch.Tensor) and not each.is_complex()]
    return {name: each.detach().cpu().double() for name, each in real if each.numel()}


def figures_of(
    results: dict[str, torch.Tensor], earlier: dict[str, torch.Tensor]
) -> Iterator[tuple[str, str, float, float]]:
    """Each with whose it is, what it is, and a gap that rounding cannot explain."""
    for name, values in results.items():
        finite = values.nan_to_num(0.0, 0.0, 0.0)
        for word, figure in (("mean", finite.mean()), ("least", finite.min()), ("greatest", finite.max())):
            yield name, f"{word} value", float(figure), 0.1 * float(finite.abs().max()) + 1e-3
        yield name, "spread", float(finite.std(correction=0)), 0.05 * float(finite.abs().max()) + 1e-3
        yield name, "share of values that are not finite", float(values.isfinite().logical_not().double().mean()), 0.25
        others = {"under another seed": earlier[name]} | {
            f"in {key}": each for key, each in results.items() if key < name
        }
        for where, other in others.items():
            if other.shape == values.shape and where.startswith(("under", "in output")):
                yield name, f"share of values that are the same {where}", float((values == other).double().mean()), 0.25
        # Short rows repeat by chance, and more often the fewer bits a draw has.
        rows = values.flatten(0, -2) if values.dim() > 1 else values.reshape(1, -1)
        yield (
            name,
            "share of rows that repeat",
            1 - len(rows.unique(dim=0)) / len(rows),
            0.25 if rows.shape[1] > 15 else 1.0,
        )


def distribution_fault(eager: Side, compiled: Side) -> Fault | None:
    """Such as two draws that are the same, or a mask that keeps too many."""
    seen: list[dict[tuple[str, str], list[tuple[float, float]]]] = [{}, {}]
    earlier = [results_of(side, SEEDS) for side in (eager, compiled)]
    apart: list[tuple[str, str, float, float]] = []
    for seed in range(SEEDS):
        for at, side in enumerate((eager, compiled)):
            results = results_of(side, seed)
            for name, what, figure, gap in (
                figures_of(results, earlier[at]) if results.keys() == earlier[at].keys() else ()
            ):
                seen[at].setdefault((name, what), []).append((figure, gap))
            earlier[at] = results
        apart = []
        for key in (key for key, each in seen[0].items() if len(each) == len(seen[1].get(key, ())) == seed + 1):
            (wanted, gaps), (got, _) = (zip(*each[key], strict=True) for each in seen)
            if max(min(got) - max(wanted), min(wanted) - max(got)) > statistics.median(gaps):
                apart.append((*key, statistics.median(got), statistics.median(wanted)))
        if not apart:
            return None
    name, what, actual, expected = max(apart, key=lambda each: "share" in each[1])
    return (
        "value",
        what.partition(" in output")[0],
        f"the {what} of {name} is about {actual:.3g}, expected about {expected:.3g}",
    )


def ranges_in(eager: Side) -> dict[int, tuple[float, float]]:
    """For each output that is a draw, or a view of one: the least value that it may have, and one that is too large."""
    drawn: dict[int, tuple[torch.Tensor, float, float]] = {}

    class Draws(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result, numbers = op(*args, **(kwargs or {})), [each for each in args if type(each) in (int, float)]
            if op._schema.is_mutable and isinstance(result, torch.Tensor):
                drawn.pop(storage_key(result), None)
            if op._opname in ("rand", "rand_like"):
                drawn[storage_key(result)] = result, 0, 1
            elif op._opname in ("randint", "randint_like", "randperm") and numbers:
                drawn[storage_key(result)] = result, numbers[0] if numbers[1:] else 0, numbers[-1]
            return result

    with Draws():  # type: ignore[no-untyped-call]
        _, outputs, _ = eager(0, len)
    found = {at: drawn.get(storage_key(each)) for at, each in enumerate(outputs) if isinstance(each, torch.Tensor)}
    return {at: each[1:] for at, each in found.items() if each and each[0].dtype == outputs[at].dtype}


def range_fault(eager: Side, compiled: Side) -> Fault | None:
    def outside(side: Side) -> Iterator[str]:
        for seed in range(SEEDS if ranges else 0):
            outputs = side(seed, len)[1]
            for at, (low, high) in ranges.items():
                for value in outputs[at][~((outputs[at].double() >= low) & (outputs[at].double() < high))][:1].tolist():
                    yield f"output {at} holds {value}, which is outside [{low}, {high})"

    ranges = ranges_in(eager)
    found = next(outside(compiled), None)
    return ("value", "out of range", found) if found and not next(outside(eager), None) else None


def slope_error(side: Side, seed: int) -> float:
    """How far the gradient is from the slope of the forward pass under the same seed. A wrong mask gives about 1."""
    moved: dict[int, list[torch.Tensor]] = {}

    def loss(sign: int) -> float:
        def move(inputs: list[Any]) -> None:
            signs = torch.Generator().manual_seed(seed)
            for at, x in enumerate(inputs):
                if wants_gradient(x) and x.is_floating_point() and 0 not in x.stride():
                    direction = (torch.randint(2, x.shape, generator=signs) * 2 - 1).to(x)
                    x.detach().add_(sign * direction * x.detach().abs().clamp(min=0.1) / 256)
                    moved.setdefault(at, []).append(x.detach().double().clone())

        outputs = side(seed, move)[1]
        return sum(
            float((x.detach().double() * cotangent(x, at).double()).sum())
            for at, x in enumerate(outputs)
            if wants_gradient(x)
        )

    gradients = side(seed, len)[2]
    if all(each is None for each in gradients):
        return 0.0
    change = loss(1) - loss(-1)
    terms = [gradients[at].double() * (up - down) for at, (up, down) in moved.items() if gradients[at] is not None]
    error, size = (
        abs(change - sum(float(each.sum()) for each in terms)),
        math.sqrt(sum(float(each.square().sum()) for each in terms)),
    )
    return error / size if size else math.inf if error else 0.0


def mask_fault(eager: Side, compiled: Side) -> Fault | None:
    """Only where eager's gradient does follow its forward pass, which a kink, a `detach` or few bits can prevent."""
    is_off = (slope_error(compiled, seed) > 0.1 for seed in range(SEEDS))
    first = list(itertools.islice(is_off, FIRST_SEEDS))
    if not any(first) or not all(slope_error(eager, seed) < 0.02 for seed in range(SEEDS)):
        return None
    title = "the gradient is not that of the forward pass, so the two use different draws"
    return ("gradient", "two masks", title) if sum(first) + sum(is_off) > SEEDS // 2 else None


def stream_fault(eager: Side, compiled: Side) -> Fault | None:
    return range_fault(eager, compiled) or distribution_fault(eager, compiled) or mask_fault(eager, compiled)
