"""Edits of one step. Each emits the step, changed or with something around it, or raises Rejected."""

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
from magi_fuzz.generators.schemas import WORDS, non_tensor_argument, optional_parameters
from magi_fuzz.generators.table import GROUPS, OPS, ROW_OF, Op
from magi_fuzz.generators.variation.editor import Editor
from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.program.steps import MEMORY_FORMATS, Constant, Ref, Step

Edit = Callable[[Editor, Step], None]

_BETWEEN = ("view", "view", "cast", "unary", "copy", "arithmetic")


def _row(step: Step) -> Op:
    if step.op not in ROW_OF:
        raise Rejected
    return ROW_OF[step.op]


def _with_one_leaf(editor: Editor, step: Step, fits: Callable[[Any], bool], change: Callable[[Any], Any]) -> Step:
    count = sum(map(fits, step.leaves()))
    if not count:
        raise Rejected
    chosen, positions = editor.choices.below(count), itertools.count()
    return step.map_leaves(lambda leaf: change(leaf) if fits(leaf) and next(positions) == chosen else leaf)


def _with_one_operand(editor: Editor, step: Step, change: Callable[[Value], Any]) -> Step:
    def is_tensor(leaf: Any) -> bool:
        return type(leaf) is Ref and bool(getattr(editor.known.get(leaf.name), "dtype", None))

    return _with_one_leaf(editor, step, is_tensor, lambda ref: change(editor.known[ref.name]))


def _with_swaps(editor: Editor, step: Step, by_id: dict[int, Value]) -> Step:
    return step.map_leaves(lambda leaf: by_id.get(id(editor.known.get(leaf.name)), leaf) if type(leaf) is Ref else leaf)


def _with_other_literal(editor: Editor, step: Step) -> Step:
    choices, sizes = editor.choices, [size for x in editor.tensors(step) for size in x.shape] or [2]

    def other(leaf: Any) -> Any:
        if isinstance(leaf, Constant):
            return Constant(editor.builder.any_dtype() if leaf.name in DTYPES else choices.pick(MEMORY_FORMATS))
        if isinstance(leaf, str):
            return choices.pick([word for words in WORDS.values() if leaf in words for word in words])
        if isinstance(leaf, bool):
            return not leaf
        if isinstance(leaf, float):
            return choices.pick((-leaf, 2 * leaf, leaf + 1, *[Draw(editor.builder).number("float32")] * 3))
        size, near = choices.pick(sizes), () if leaf is None else (leaf + 1, leaf - 1, -leaf, 2 * leaf, float(leaf))
        return choices.pick((0, 1, -1, 2, -2, size, size // 2, *near, *near[:2]))

    def is_literal(leaf: Any) -> bool:
        return isinstance(leaf, int | float | Constant | None) or any(leaf in words for words in WORDS.values())

    return _with_one_leaf(editor, step, is_literal, other)


def other_literal(editor: Editor, step: Step) -> None:
    """x.sum(0)  ->  x.sum(-1);  x[1:]  ->  x[1::2]"""
    editor.emit(_with_other_literal(editor, step))


def other_keyword(editor: Editor, step: Step) -> None:
    """x + y  ->  torch.add(x, y, alpha=2);  F.linear(x, w)  ->  F.linear(x, w, bias=b), or the reverse"""
    choices, builder = editor.choices, editor.builder
    if step.kwargs and choices.chance(0.35):
        dropped = choices.pick(list(step.kwargs))
        return editor.emit(replace(step, kwargs={key: value for key, value in step.kwargs.items() if key != dropped}))
    name, x = ROW_OF[step.op].name if step.op in ROW_OF else step.name.rstrip("_"), editor.subject(step)
    parameter = choices.pick(optional_parameters(name))
    if "Tensor" in str(parameter.type):
        sizes = [size for operand in editor.tensors(step) for size in operand.shape[:1] + operand.shape[-1:]] or [1]
        value = builder.exactly((choices.pick(sizes),), x.dtype)
    else:
        value = non_tensor_argument(builder, parameter, x)
    op = f"Tensor.{name}{'_' if step.mutates else ''}" if step.op.startswith("operator.") else step.op
    editor.emit(replace(step, op=op, kwargs={**step.kwargs, parameter.name: value}))


def fewer_arguments(editor: Editor, step: Step) -> None:
    """x.sum(0, True)  ->  x.sum(0)"""
    if len(step.args) < 2 or step.op.startswith("operator."):
        raise Rejected
    editor.emit(replace(step, args=step.args[:-1]))


def other_order(editor: Editor, step: Step) -> None:
    """x - y  ->  y - x;  cat([a, b])  ->  cat([b, a]), cat([a]) or cat([a, b, a])"""
    choices, args = editor.choices, list(step.args)
    lists = [at for at, argument in enumerate(args) if isinstance(argument, list | tuple) and argument]
    if lists:
        items = args[at := choices.pick(lists)]
        changed = choices.pick((items[::-1], choices.shuffled(items), items[1:] or items, [*items, items[0]]))
        args[at] = type(items)(changed)
    elif len(args) > 1:
        first, second = choices.shuffled(range(len(args)))[:2]
        args[first], args[second] = args[second], args[first]
    editor.emit(replace(step, args=tuple(args)))


def other_op(editor: Editor, step: Step) -> None:
    """x + y  ->  x - y, torch.add(x, y) or x.add_(y)"""
    row = _row(step)
    relatives = [op for op in OPS if op.sampler is row.sampler]
    other = pick_op(editor.builder, editor.choices.pick(([row], relatives, GROUPS[row.group], OPS)))
    in_place = step.mutates or editor.choices.chance(0.15)
    op = editor.choices.pick(other.in_place_spellings if in_place else other.spellings)
    kwargs = {key: value for key, value in step.kwargs.items() if key != "inplace"}
    try:
        editor.emit(replace(step, op=op, kwargs=kwargs | ({"inplace": True} if in_place and op[0] == "F" else {})))
    except Rejected:
        return editor.redraw(step, other)
    if in_place:
        editor.bind(step, editor.subject(step))


def other_arguments(editor: Editor, step: Step) -> None:
    """x[1:]  ->  x[..., ::2]"""
    editor.redraw(step, _row(step))


def other_operand(editor: Editor, step: Step) -> None:
    """x + y  ->  x + x, x + 2, or x + z where z broadcasts, is a constant or has another dtype"""
    builder = editor.builder

    def other(x: Value) -> Any:
        match editor.choices.below(6):
            case 0:
                return Draw(builder).number(x.dtype)
            case 1:
                return builder.partner(x)
            case 2:
                return builder.new_input(builder.any_dtype(), editor.choices.pick((x.shape, ())))
            case 3:
                shape = editor.choices.pick((x.shape, (), (2, *x.shape)))
                return builder.emit(
                    "torch.full", (shape, Draw(builder).number(x.dtype)), {"dtype": Constant(str(x.dtype))}
                )
        return builder.existing(lambda y: y is not x and y.shape == x.shape) or builder.exactly(x.shape, x.dtype)

    if editor.choices.chance(0.15):  # x + 2  ->  x + y
        x = editor.subject(step)
        return editor.emit(
            _with_one_leaf(editor, step, lambda a: type(a) in (int, float), lambda _: builder.partner(x))
        )
    editor.emit(_with_one_operand(editor, step, other))


def _applied(editor: Editor, x: Value) -> Value:
    builder = editor.builder
    if builder.style.favoured and editor.choices.chance(0.6):
        return on(builder, x)
    return on(builder, x, pick_op(builder, [op for op in GROUPS[editor.choices.pick(_BETWEEN)] if op.spellings]))


def op_before(editor: Editor, step: Step) -> None:
    """f(x)  ->  f(x.t())"""
    editor.emit(_with_one_operand(editor, step, lambda x: _applied(editor, x)))


def op_after(editor: Editor, step: Step) -> None:
    """g(f(x))  ->  g(f(x).t())"""
    editor.emit(step)
    result = editor.result(step)
    editor.replace(result, _applied(editor, result))


def fed_by_twins(editor: Editor, step: Step) -> None:
    """f(x, y)  ->  f(g(x), g(y))"""
    first = editor.subject(step)
    twins = {id(first): _applied(editor, first)}
    made = editor.builder.steps[-1]
    for x in editor.tensors(step):
        if id(x) not in twins:
            twins[id(x)] = editor.repeated(made, first, x)
    editor.emit(_with_swaps(editor, step, twins))


def doubled(editor: Editor, step: Step) -> None:
    """f(x)  ->  g(f(x), f(y))"""
    editor.emit(step)
    result = editor.result(step)
    editor.replace(result, join(editor.builder, [result, again(editor.builder, result)]))


def left_out(editor: Editor, step: Step) -> None:
    """g(f(x))  ->  g(x)"""
    editor.bind(step, editor.choices.pick(editor.tensors(step)))


def exchanged(editor: Editor, step: Step) -> None:
    """a = x[:2]; b = x[2:]; f(a, b)  ->  f(b, a), in every later use"""
    editor.emit(step)
    ours = editor.result(step)
    alike = [x for x in editor.known.values() if isinstance(x, Value) and x is not ours and x.shape == ours.shape]
    theirs = editor.choices.pick(alike)
    swaps = {id(ours): theirs, id(theirs): ours}
    editor.known = {name: swaps.get(id(value), value) for name, value in editor.known.items()}


def moved(editor: Editor, step: Step) -> None:
    """g(f(x), y)  ->  g(x, f(y))"""
    builder, operands = editor.builder, editor.choices.shuffled(editor.tensors(step))
    makers = {made.result: made for made in builder.steps if len(made.reads) == 1}
    ours = next((each for each in operands if each.ref.name in makers), None)
    y = next((each for each in operands if each is not ours), None)
    if ours is None or y is None:
        raise Rejected
    x = builder.value_of(Ref(makers[ours.ref.name].reads[0]))
    swaps = {id(ours): x, id(y): editor.repeated(makers[ours.ref.name], x, y)}
    editor.emit(_with_swaps(editor, step, swaps))


def fed_by_new_op(editor: Editor, step: Step) -> None:
    """f(x, y)  ->  f(x, g(x)), or f(x, g(z)), with arguments of f that suit it"""
    builder, choices = editor.builder, editor.choices
    operands = [name for name in step.reads if getattr(editor.known.get(name), "dtype", None)]
    name = choices.pick([name for name in operands if editor.known[name].is_input] * 3 + operands)
    x = editor.known[name]
    made = on(builder, choices.pick((x, x, choices.pick(builder.tensors), None)))
    if choices.chance(0.3):
        editor.replace(x, made)
    editor.emit_or_repair(_with_one_leaf(editor, step, lambda leaf: leaf == Ref(name), lambda _: made))


def tied(editor: Editor, step: Step) -> None:
    """f(x); g(y)  ->  f(x); g(x)"""
    earlier = [x for x in editor.builder.tensors if x.uses]
    if not earlier:
        raise Rejected
    editor.emit_or_repair(_with_one_operand(editor, step, lambda _: editor.choices.pick(earlier)))


def disturbed(editor: Editor, step: Step) -> None:
    """The result or an operand is also returned, used again, written to or restructured."""
    editor.emit(step)
    near_miss(editor.builder, [editor.result(step)] * 2 + editor.tensors(step), 1.0)


def written_through_view(editor: Editor, step: Step) -> None:
    """a = f(x); x[0].add_(1)"""
    editor.emit(step)
    x = editor.choices.pick([editor.result(step), *editor.tensors(step)])
    with contextlib.suppress(Rejected):
        write(editor.builder, editor.builder.emit("operator.getitem", (x, slice(1) if x.rank else ...), total=True))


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
