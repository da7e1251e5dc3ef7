"""Edits of one step. Each plays the step, changed or with something around it, or raises Rejected."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from magi_fuzz.generators.builder import Rejected, Value
from magi_fuzz.generators.motifs.basic import pick_op, write
from magi_fuzz.generators.motifs.near_misses import near_miss
from magi_fuzz.generators.motifs.structures import again, join, on
from magi_fuzz.generators.samplers import Draw
from magi_fuzz.generators.schemas import optional_parameters, plain_argument
from magi_fuzz.generators.table import GROUPS, OPS, ROW_OF, Op
from magi_fuzz.generators.variation.scene import Scene
from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.program.steps import MEMORY_FORMATS, Constant, Ref, Step

Edit = Callable[[Scene, Step], None]

_BETWEEN = ("view", "view", "cast", "unary", "copy", "arithmetic")


def _row(step: Step) -> Op:
    if step.op not in ROW_OF:
        raise Rejected
    return ROW_OF[step.op]


def _with_one_leaf(scene: Scene, step: Step, fits: Callable[[Any], bool], change: Callable[[Any], Any]) -> Step:
    count = sum(map(fits, step.leaves()))
    if not count:
        raise Rejected
    chosen, positions = scene.choices.below(count), itertools.count()
    return step.map_leaves(lambda leaf: change(leaf) if fits(leaf) and next(positions) == chosen else leaf)


def _with_one_operand(scene: Scene, step: Step, change: Callable[[Value], Any]) -> Step:
    def is_tensor(leaf: Any) -> bool:
        return type(leaf) is Ref and bool(getattr(scene.known.get(leaf.name), "dtype", None))

    return _with_one_leaf(scene, step, is_tensor, lambda ref: change(scene.known[ref.name]))


def _with_swaps(scene: Scene, step: Step, by_id: dict[int, Value]) -> Step:
    return step.map_leaves(lambda leaf: by_id.get(id(scene.known.get(leaf.name)), leaf) if type(leaf) is Ref else leaf)


def _with_other_literal(scene: Scene, step: Step) -> Step:
    choices, sizes = scene.choices, [size for x in scene.tensors(step) for size in x.shape] or [2]

    def other(leaf: Any) -> Any:
        if isinstance(leaf, Constant):
            return Constant(scene.builder.any_dtype() if leaf.name in DTYPES else choices.pick(MEMORY_FORMATS))
        if isinstance(leaf, bool):
            return not leaf
        if isinstance(leaf, float):
            return choices.pick((-leaf, 2 * leaf, leaf + 1, *[Draw(scene.builder).number("float32")] * 3))
        size, near = choices.pick(sizes), () if leaf is None else (leaf + 1, leaf - 1, -leaf, 2 * leaf, float(leaf))
        return choices.pick((0, 1, -1, 2, -2, size, size // 2, *near, *near[:2]))

    return _with_one_leaf(scene, step, lambda leaf: isinstance(leaf, int | float | Constant | None), other)


def other_literal(scene: Scene, step: Step) -> None:
    """x.sum(0)  ->  x.sum(-1);  x[1:]  ->  x[1::2]"""
    scene.play(_with_other_literal(scene, step))


def other_keyword(scene: Scene, step: Step) -> None:
    """x + y  ->  torch.add(x, y, alpha=2);  F.linear(x, w)  ->  F.linear(x, w, bias=b), or the reverse"""
    choices, builder = scene.choices, scene.builder
    if step.kwargs and choices.chance(0.35):
        dropped = choices.pick(list(step.kwargs))
        return scene.play(replace(step, kwargs={key: value for key, value in step.kwargs.items() if key != dropped}))
    name, x = ROW_OF[step.op].name if step.op in ROW_OF else step.name.rstrip("_"), scene.subject(step)
    parameter = choices.pick(optional_parameters(name))
    if "Tensor" in str(parameter.type):
        sizes = [size for operand in scene.tensors(step) for size in operand.shape[:1] + operand.shape[-1:]] or [1]
        value = builder.exactly((choices.pick(sizes),), x.dtype)
    else:
        value = plain_argument(builder, parameter, x)
    op = f"Tensor.{name}{'_' if step.mutates else ''}" if step.op.startswith("operator.") else step.op
    scene.play(replace(step, op=op, kwargs={**step.kwargs, parameter.name: value}))


def fewer_arguments(scene: Scene, step: Step) -> None:
    """x.sum(0, True)  ->  x.sum(0)"""
    if len(step.args) < 2 or step.op.startswith("operator."):
        raise Rejected
    scene.play(replace(step, args=step.args[:-1]))


def other_order(scene: Scene, step: Step) -> None:
    """x - y  ->  y - x;  cat([a, b])  ->  cat([b, a]), cat([a]) or cat([a, b, a])"""
    choices, args = scene.choices, list(step.args)
    lists = [at for at, argument in enumerate(args) if isinstance(argument, list | tuple) and argument]
    if lists:
        items = args[at := choices.pick(lists)]
        changed = choices.pick((items[::-1], choices.shuffled(items), items[1:] or items, [*items, items[0]]))
        args[at] = type(items)(changed)
    elif len(args) > 1:
        first, second = choices.shuffled(range(len(args)))[:2]
        args[first], args[second] = args[second], args[first]
    scene.play(replace(step, args=tuple(args)))


def other_op(scene: Scene, step: Step) -> None:
    """x + y  ->  x - y, torch.add(x, y) or x.add_(y)"""
    row = _row(step)
    relatives = [op for op in OPS if op.sampler is row.sampler]
    other = pick_op(scene.builder, scene.choices.pick(([row], relatives, GROUPS[row.group], OPS)))
    in_place = step.mutates or scene.choices.chance(0.15)
    op = scene.choices.pick(other.in_place_spellings if in_place else other.spellings)
    kwargs = {key: value for key, value in step.kwargs.items() if key != "inplace"}
    try:
        scene.play(replace(step, op=op, kwargs=kwargs | ({"inplace": True} if in_place and op[0] == "F" else {})))
    except Rejected:
        return scene.redraw(step, other)
    if in_place:
        scene.bind(step, scene.subject(step))


def other_arguments(scene: Scene, step: Step) -> None:
    """x[1:]  ->  x[..., ::2]"""
    scene.redraw(step, _row(step))


def other_operand(scene: Scene, step: Step) -> None:
    """x + y  ->  x + x, x + 2, or x + z where z broadcasts, is a constant or has another dtype"""
    builder = scene.builder

    def other(x: Value) -> Any:
        match scene.choices.below(6):
            case 0:
                return Draw(builder).number(x.dtype)
            case 1:
                return builder.partner(x)
            case 2:
                return builder.new_input(builder.any_dtype(), scene.choices.pick((x.shape, ())))
            case 3:
                shape = scene.choices.pick((x.shape, (), (2, *x.shape)))
                return builder.emit(
                    "torch.full", (shape, Draw(builder).number(x.dtype)), {"dtype": Constant(str(x.dtype))}
                )
        return builder.existing(lambda y: y is not x and y.shape == x.shape) or builder.exactly(x.shape, x.dtype)

    if scene.choices.chance(0.15):  # x + 2  ->  x + y
        x = scene.subject(step)
        return scene.play(_with_one_leaf(scene, step, lambda a: type(a) in (int, float), lambda _: builder.partner(x)))
    scene.play(_with_one_operand(scene, step, other))


def _applied(scene: Scene, x: Value) -> Value:
    builder = scene.builder
    if builder.style.favoured and scene.choices.chance(0.6):
        return on(builder, x)
    op = pick_op(builder, [op for op in GROUPS[scene.choices.pick(_BETWEEN)] if op.spellings])
    return on(builder, x, op)


def op_before(scene: Scene, step: Step) -> None:
    """f(x)  ->  f(x.t())"""
    scene.play(_with_one_operand(scene, step, lambda x: _applied(scene, x)))


def op_after(scene: Scene, step: Step) -> None:
    """g(f(x))  ->  g(f(x).t())"""
    scene.play(step)
    result = scene.result(step)
    scene.replace(result, _applied(scene, result))


def fed_by_twins(scene: Scene, step: Step) -> None:
    """f(x, y)  ->  f(g(x), g(y))"""
    first = scene.subject(step)
    twins = {id(first): _applied(scene, first)}
    made = scene.builder.steps[-1]
    for x in scene.tensors(step):
        if id(x) not in twins:
            twins[id(x)] = scene.repeated(made, first, x)
    scene.play(_with_swaps(scene, step, twins))


def doubled(scene: Scene, step: Step) -> None:
    """f(x)  ->  g(f(x), f(y))"""
    scene.play(step)
    result = scene.result(step)
    scene.replace(result, join(scene.builder, [result, again(scene.builder, result)]))


def left_out(scene: Scene, step: Step) -> None:
    """g(f(x))  ->  g(x)"""
    scene.bind(step, scene.choices.pick(scene.tensors(step)))


def exchanged(scene: Scene, step: Step) -> None:
    """a = x[:2]; b = x[2:]; f(a, b)  ->  f(b, a), in every later use"""
    scene.play(step)
    ours = scene.result(step)
    alike = [x for x in scene.known.values() if isinstance(x, Value) and x is not ours and x.shape == ours.shape]
    theirs = scene.choices.pick(alike)
    swaps = {id(ours): theirs, id(theirs): ours}
    scene.known = {name: swaps.get(id(value), value) for name, value in scene.known.items()}


def moved(scene: Scene, step: Step) -> None:
    """g(f(x), y)  ->  g(x, f(y))"""
    builder, operands = scene.builder, scene.choices.shuffled(scene.tensors(step))
    makers = {made.result: made for made in builder.steps if len(made.reads) == 1}
    ours = next((each for each in operands if each.ref.name in makers), None)
    y = next((each for each in operands if each is not ours), None)
    if ours is None or y is None:
        raise Rejected
    x = builder.value_of(Ref(makers[ours.ref.name].reads[0]))
    swaps = {id(ours): x, id(y): scene.repeated(makers[ours.ref.name], x, y)}
    scene.play(_with_swaps(scene, step, swaps))


def fed_by_new_op(scene: Scene, step: Step) -> None:
    """f(x, y)  ->  f(x, g(x)), or f(x, g(z)), with arguments of f that suit it"""
    builder, choices = scene.builder, scene.choices
    operands = [name for name in step.reads if getattr(scene.known.get(name), "dtype", None)]
    name = choices.pick([name for name in operands if scene.known[name].is_input] * 3 + operands)
    x = scene.known[name]
    made = on(builder, choices.pick((x, x, choices.pick(builder.tensors), None)))
    if choices.chance(0.3):
        scene.replace(x, made)
    scene.play_or_repair(_with_one_leaf(scene, step, lambda leaf: leaf == Ref(name), lambda _: made))


def tied(scene: Scene, step: Step) -> None:
    """f(x); g(y)  ->  f(x); g(x)"""
    earlier = [x for x in scene.builder.tensors if x.uses]
    if not earlier:
        raise Rejected
    scene.play_or_repair(_with_one_operand(scene, step, lambda _: scene.choices.pick(earlier)))


def disturbed(scene: Scene, step: Step) -> None:
    """The result or an operand is also returned, used again, written to or restructured."""
    scene.play(step)
    near_miss(scene.builder, [scene.result(step)] * 2 + scene.tensors(step), 1.0)


def written_through_view(scene: Scene, step: Step) -> None:
    """a = f(x); x[0].add_(1)"""
    scene.play(step)
    x = scene.choices.pick([scene.result(step), *scene.tensors(step)])
    with contextlib.suppress(Rejected):
        write(scene.builder, scene.builder.emit("operator.getitem", (x, slice(1) if x.rank else ...), total=True))


# edit: weight
STEP_EDITS: dict[Edit, int] = {
    other_literal: 10,
    other_keyword: 8,
    fewer_arguments: 2,
    other_order: 5,
    other_op: 6,
    other_arguments: 4,
    other_operand: 7,
    op_before: 8,
    fed_by_twins: 2,
    doubled: 2,
    op_after: 4,
    left_out: 3,
    exchanged: 4,
    moved: 5,
    tied: 2,
    disturbed: 9,
    written_through_view: 1,
}
# For a program that the pass does not rewrite yet. A matcher asks what made each operand, and which are the same.
GROWING_EDITS: dict[Edit, int] = {
    fed_by_new_op: 12,
    tied: 4,
    other_arguments: 3,
    other_op: 2,
    fed_by_twins: 2,
    op_after: 2,
}
