"""Factors of how a program's steps hang together: writes, second uses, order and symbolic sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, count

from magi_fuzz.assumptions import NO_WRITES
from magi_fuzz.assumptions.checks import broken_by
from magi_fuzz.domains.factors import Factor, Tier, fact
from magi_fuzz.domains.tensor_programs.neighbours.arguments import op_of
from magi_fuzz.domains.tensor_programs.steps import replaced, with_input, with_step, write_to_result
from magi_fuzz.program import interpreter
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.program.modules.layers import NAME, TRAINING
from magi_fuzz.program.modules.source import plain_inputs
from magi_fuzz.program.steps import Ref, Step, leaves
from magi_fuzz.program.tensors import materialise


def described(program: Program, name: str) -> str:
    """The printer folds most results into their users, so their names are not seen."""
    maker = next((step for step in program.steps if name in step.defines), None)
    return f"the result of {op_of(maker)}" if maker else "a weight" if name in program.state else name


def symbolic_sizes(program: Program) -> Iterator[Factor]:
    alone = replace(program, calls=program.calls[-1:])
    if program.dynamic:
        static = [replace(alone, dynamic=False)]
        yield fact("symbolic sizes", Tier.STRUCTURE, "sizes are symbolic", static, is_essential=True)
    if len(program.calls) > 1:
        yield fact("earlier call", Tier.INCIDENTAL, "the graph was compiled for an earlier call's inputs", [alone])


def _with_copies(program: Program, names: Sequence[str]) -> Program:
    """Each of these inputs is copied first, and its copy is used and returned."""
    copies = {name: Ref(f"{name}_copy") for name in names}
    steps = [Step("Tensor.clone", (Ref(name),), {}, copy.name) for name, copy in copies.items()]
    outputs = [*(name for name in program.outputs if name not in copies), *(copy.name for copy in copies.values())]
    return replace(program, steps=(*steps, *(s.substituted(copies) for s in program.steps)), outputs=tuple(outputs))


def writes(program: Program) -> Iterator[Factor]:
    if not program.mutates:
        return
    first = next(step for step in program.all_steps if step.mutates)
    op = " and ".join([op_of(first), *(f"{key}=" for key in ("out", "inplace") if key in first.kwargs)])
    without = [*write_to_result(program), replace(program, steps=tuple(s for s in program.steps if not s.mutates))]
    yield fact("write", Tier.STRUCTURE, f"the program writes in place (with {op})", without, is_essential=True)
    if broken_by(program, frozenset(), [NO_WRITES]):
        names = [name for name, spec in plain_inputs(program.calls[0]).items() if isinstance(spec, TensorInput)]
        copied = (_with_copies(program, each) for each in (*([name] for name in names), names))
        apart = [each for each in copied if is_defined(each) and not broken_by(each, frozenset(), [NO_WRITES])]
        statement = f"the program writes to an input (with {op})"
        yield fact("write to an input", Tier.STRUCTURE, statement, apart, is_essential=True, refines="write")


def training(program: Program) -> Iterator[Factor]:
    if program.is_training:
        steps = [replace(s, kwargs={k: v for k, v in s.kwargs.items() if k != TRAINING}) for s in program.steps]
        evaluated = [replace(program, steps=tuple(steps))]
        yield fact("training", Tier.STRUCTURE, "a layer is in training mode", evaluated, is_essential=True)


def _copied(program: Program, name: str) -> tuple[Program, str] | None:
    """With another input, or another run of a step, that holds the same values."""
    spec = program.calls[-1].get(name)
    if isinstance(spec, TensorInput) and not isinstance(spec.data, Shared) and len(program.calls) == 1:
        return with_input(program, replace(spec, attribute=""))
    for at, step in enumerate(program.steps):
        if step.result == name and not step.mutates:
            steps = (*program.steps[: at + 1], replace(step, result=f"{name}_again"), *program.steps[at + 1 :])
            return replace(program, steps=steps), f"{name}_again"
    return None


def _one_read_of(program: Program, name: str, other: str, is_last: bool = True) -> Program:
    at = max(at for at, step in enumerate(program.steps) if name in step.reads)
    step, seen = program.steps[at], count(1)
    chosen = step.reads.count(name) if is_last else 1
    changed = step.map_leaves(lambda leaf: Ref(other) if leaf == Ref(name) and next(seen) == chosen else leaf)
    return with_step(program, at, changed)


def second_uses(program: Program) -> Iterator[Factor]:
    reads = [name for step in program.steps for name in step.reads]
    for name in dict.fromkeys(reads):
        if name in program.state or not (copied := _copied(program, name)):
            continue
        is_input, subject = name in program.parameters, described(program, name)
        if name in program.outputs and not is_input:
            outputs = tuple(copied[1] if each == name else each for each in program.outputs)
            yield fact(
                "second use", Tier.STRUCTURE, f"{subject} is also returned", [replace(copied[0], outputs=outputs)]
            )
        if reads.count(name) > 1:
            key, tier = ("repeated operand", Tier.CALL) if is_input else ("second use", Tier.STRUCTURE)
            yield fact(key, tier, f"{subject} is used twice", [_one_read_of(copied[0], name, copied[1])])
        if is_input and any(step.reads.count(name) > 1 for step in program.steps):
            later = replace(program, steps=(Step("operator.neg", (Ref(name),), {}, "negated"), *program.steps))
            statement = f"both operands of one op are {name}"
            yield fact("repeated operand", Tier.CALL, statement, [_one_read_of(later, name, "negated", is_last=False)])


def weights_used_elsewhere(program: Program) -> Iterator[Factor]:
    """Than in one call of the layer or the op that they belong to."""
    apart, owned, found = program, set[str](), dict[str, None]()
    for at, step in sorted(enumerate(program.steps), key=lambda item: not item[1].is_layer):
        again = {name for name in step.reads if name in owned}
        owned.update(name for name in step.reads if name in program.state)
        for name in sorted(again):
            apart, fresh = with_input(apart, replace(program.state[name], attribute=""))
            step = step.substituted({name: Ref(fresh)})
        if again:
            found["layer called twice" if step.is_layer else "weight used elsewhere"] = None
            named = {**step.kwargs, NAME: f"other{at}"} if step.is_layer else step.kwargs
            apart = with_step(apart, at, replace(step, kwargs=named))
    for name in owned.intersection(program.outputs):
        apart, fresh = with_input(apart, replace(program.state[name], attribute=""))
        apart = replace(apart, outputs=tuple(fresh if each == name else each for each in apart.outputs))
        found["weight used elsewhere"] = None
    for key in list(found)[:1]:
        statement = "a layer, or its weights, are called twice" if "twice" in key else "a weight has a second use"
        has_layer = any(step.is_layer for step in program.steps)
        yield fact(key, Tier.STRUCTURE if has_layer else Tier.CALL, statement, [apart], is_essential=has_layer)


def returned(program: Program) -> Iterator[Factor]:
    copies = [Step("operator.add", (Ref(name), n), {}, f"used{n}") for n, name in enumerate(program.outputs, 1)]
    used = replace(program, steps=(*program.steps, *copies), outputs=tuple(str(step.result) for step in copies))
    statement = "the rewritten value, or a view of it, is returned"
    yield fact("returned", Tier.STRUCTURE, statement, [used], kinds=("alias",))


def _moved(program: Program, at: int, first: str, second: str) -> Iterator[Program]:
    """g(f(x), y)  ->  g(x, f(y))"""
    step = program.steps[at]
    for maker in (each for each in program.steps if each.result == first and len(each.reads) == 1):
        (source,) = maker.reads
        applied = replace(maker.substituted({source: Ref(second)}), result=f"{second}_moved")
        user = step.substituted({first: Ref(source), second: Ref(f"{second}_moved")})
        yield replace(
            program, steps=(*program.steps[:at], applied, user, *program.steps[at + 1 :])
        ).without_dead_steps()


def _output_shapes(program: Program) -> list[object]:
    return [getattr(each, "shape", None) for each in interpreter.run(program, materialise(program.calls[-1]))]


def orders(program: Program) -> Iterator[Factor]:
    for at, step in enumerate(program.steps):
        operands = list(dict.fromkeys(leaf.name for leaf in leaves(step.args) if isinstance(leaf, Ref)))
        if len(operands) > 1 and not step.mutates:
            first, second, op = operands[0], operands[-1], op_of(step)
            made = [name for each in program.steps for name in each.defines if name in operands]
            order = made if made != operands and len(made) == len(operands) else operands[::-1]
            swapped = with_step(program, at, step.substituted(dict(zip(operands, map(Ref, order), strict=True))))
            if is_defined(swapped) and _output_shapes(swapped) == _output_shapes(program):
                yield fact("order", Tier.SHAPE, f"the operands of {op} come in this order", [swapped])
            for ours, theirs in ((first, second), (second, first)):
                statement = f"{described(program, ours)} is this operand of {op}, and not the other"
                yield fact("order", Tier.SHAPE, statement, list(_moved(program, at, ours, theirs)))


def exchanges(program: Program) -> Iterator[Factor]:
    """Of two pieces of one tensor, which may be used by different steps."""
    pieces = [(name, step) for step in program.steps if len(step.reads) == 1 for name in step.defines]
    for (first, ours), (second, theirs) in combinations(pieces, 2):
        if (ours.op, ours.reads) == (theirs.op, theirs.reads):
            names = {first: second, second: first}
            results = {id(s): tuple(names.get(name, name) for name in s.defines) for s in (ours, theirs)}
            steps = [
                replace(s, result=results[id(s)] if isinstance(s.result, tuple) else results[id(s)][0])
                for s in (ours, theirs)[: len(results)]
            ]
            start = program.steps.index(ours)
            rest = [each for each in program.steps[start:] if id(each) not in results]
            exchanged = replace(program, steps=(*program.steps[:start], *steps, *rest))
            statement = f"the two pieces of {described(program, ours.reads[0])} are used this way round"
            yield fact("order", Tier.SHAPE, statement, [exchanged])


def steps_between(program: Program) -> Iterator[Factor]:
    for step in program.steps:
        users = [op_of(each) for each in program.steps if step.result in each.reads]
        if isinstance(step.result, str) and users and step.reads:
            without = replaced(program, step.result, Ref(step.reads[0]))
            yield fact("step between", Tier.INCIDENTAL, f"{op_of(step)} comes before {users[0]}", [without])
