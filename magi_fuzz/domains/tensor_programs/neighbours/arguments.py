"""Factors of one step: each literal and keyword, given or not, and the op itself."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from magi_fuzz.domains.factors import Factor, Neighbour, Tier, fact
from magi_fuzz.domains.tensor_programs.steps import with_input, with_step
from magi_fuzz.generators.schemas import LEFT_ALONE, WORDS
from magi_fuzz.generators.table import OPS, ROW_OF
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPES, FLOATS, INTEGERS
from magi_fuzz.program.inputs import BUFFER, PARAMETER, TensorInput
from magi_fuzz.program.modules.layers import LAYERS, settings_of
from magi_fuzz.program.ops import resolve
from magi_fuzz.program.printer import literal
from magi_fuzz.program.steps import MEMORY_FORMATS, Constant, Ref, Step, leaves

_ABSENT, _NOT_GIVEN = inspect.Parameter.empty, "not given"
# They are computed with, so 0 or 1 there may make the op do nothing.
_OPERANDS = frozenset({"self", "other", "value", "src", "fill_value", "tensor1", "tensor2"})
_SOME_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "bool")
_CLASSES = {"a float dtype": [f"torch.{n}" for n in FLOATS], "an integer dtype": [f"torch.{n}" for n in INTEGERS]}
_SUBSCRIPTS = ("operator.getitem", "operator.setitem")
_MOST_RELATIVES = 8
_ORDINALS = ("first", "second", "third", "fourth")
# name: its default, and its type in a schema
Parameters = dict[str, tuple[Any, str]]


def op_of(step: Step) -> str:
    return ROW_OF[step.op].name if step.op in ROW_OF else step.name.strip("_")


def _fits(schema: Any, step: Step) -> bool:
    def suits(parameter: Any, value: Any) -> bool:
        kind = str(parameter.type)
        if any(isinstance(leaf, Ref) for leaf in leaves(value)):
            return "Tensor" in kind or "int" in kind
        if "Tensor" in kind:
            return value is None or step.op.startswith("operator.")
        return "List" in kind or not isinstance(value, list | tuple)

    positional, names = [each for each in schema.arguments if not each.kwarg_only], [a.name for a in schema.arguments]
    required = {each.name for each in schema.arguments[len(step.args) :] if not each.has_default_value()}
    has_all = len(step.args) <= len(positional) and required <= set(step.kwargs) <= set(names)
    return has_all and all(map(suits, positional, step.args))


def parameters_of(step: Step) -> Parameters:
    """In order, from its signature or from the first schema that suits it."""
    function: Any = resolve(step.op)
    if step.op.startswith("F.") and inspect.isfunction(function):
        found = inspect.signature(function).parameters.values()
        return {each.name: (each.default, "") for each in found if each.kind is each.POSITIONAL_OR_KEYWORD}
    packet = getattr(torch.ops.aten, op_of(step), None)
    schemas = [getattr(packet, name)._schema for name in packet.overloads()] if packet else []
    schemas = [each for each in schemas if "Tensor" in str(each)]
    fitting = [function._schema] if hasattr(function, "_schema") else [each for each in schemas if _fits(each, step)]
    return {
        each.name: (each.default_value if each.has_default_value() else _ABSENT, str(each.real_type))
        for each in (max(fitting, key=lambda schema: len(schema.arguments)).arguments if fitting else ())
        if not each.is_out
    }


def _other_lists(value: list[Any]) -> list[Any]:
    found = [value[::-1], sorted(value), value[:1], value[1:], [0], [-1], [0, 1], [1] * len(value)]
    return [
        *found,
        [each - len(value) if each >= 0 else each + len(value) for each in value],
        *([[2]] * (value == [1])),
    ]


def _other_values(name: str, value: Any, kind: str) -> list[Any]:
    if isinstance(value, bool) or (value is None and "bool" in kind):
        return [not value]
    if isinstance(value, int):
        return [1, 2, 0, -1, 3, -2, value + 1, value - 1, *([float(value)] if "number" in kind else [])]
    if isinstance(value, float):
        return [
            *([1e-5] if "eps" in name else []),
            1.0,
            2.0,
            0.0,
            -1.0,
            3.0,
            0.5,
            0.1,
            *([int(value)] if value.is_integer() else []),
        ]
    if isinstance(value, list | tuple):
        return list(map(type(value), _other_lists(list(value)))) if all(type(n) is int for n in value) else []
    if "ScalarType" in kind or (isinstance(value, Constant) and value.name in DTYPES):
        return list(map(Constant, _SOME_DTYPES))
    if isinstance(value, Constant):
        return list(map(Constant, MEMORY_FORMATS))
    if value is None and name not in WORDS:
        return [[0]] if "List[int" in kind else [0, 1, 2] if "int" in kind.lower() or "number" in kind else []
    return list(WORDS.get(name, ()))


def _text(value: Any) -> str:
    return literal(list(value) if isinstance(value, tuple) else value)


def _is_same_layer(step: Step, other: Step) -> bool:
    return step.is_layer and (step.op, step.kwargs) == (other.op, other.kwargs)


def _callee(program: Program, at: int) -> str:
    """With its place among those of the same name, if there are several."""
    alike: list[Step] = []
    for step in program.steps:
        if op_of(step) == op_of(program.steps[at]) and not any(_is_same_layer(step, each) for each in alike):
            alike.append(step)
    place = next(n for n, step in enumerate(alike) if step is program.steps[at])
    name = program.steps[at].name if program.steps[at].is_layer else op_of(program.steps[at])
    return f"the {_ORDINALS[place]} {name}" if 1 < len(alike) <= len(_ORDINALS) else name


def _literal_factor(
    step: Step, callee: str, name: str, value: Any, parameter: tuple[Any, str], given: Callable[[Any], Program]
) -> Factor:
    """`given` makes the program with another value there, or with none."""
    default, kind = parameter
    found = {_NOT_GIVEN if default is _ABSENT else _text(default): Neighbour("", [given(_ABSENT), given(default)])}
    for other in _other_values(name, value, kind):
        may_mask = type(other) in (int, float) and other in ((0, 1) if name in _OPERANDS else (0,) * ("number" in kind))
        found.setdefault(_text(other), Neighbour("", [given(other)], may_mask))
    if default is _ABSENT:
        found[_NOT_GIVEN] = Neighbour("", [given(_ABSENT)] if name in step.kwargs or not kind else [])
    neighbours = [replace(each, value=text) for text, each in found.items() if text != _text(value)]
    is_special = value is None or isinstance(value, bool) or value in ((), [])
    key = f"{name}={_text(value) if is_special else ''}"
    subject = f"the number given to {callee}" if name in _OPERANDS else f"{name} of {callee}"
    return Factor(key, Tier.CALL, subject, _text(value), neighbours, _CLASSES, is_notable=value != default)


def _call_factors(program: Program, at: int) -> Iterator[Factor]:
    step, parameters, callee = program.steps[at], parameters_of(program.steps[at]), _callee(program, at)
    positional = [*parameters, *(f"argument {n}" for n in range(len(parameters), len(step.args)))][: len(step.args)]
    is_operator = step.op.startswith("operator.")
    absent = {n: default for n, (default, _) in parameters.items() if default is not _ABSENT and not is_operator}
    for name, value in (absent | dict(zip(positional, step.args, strict=True)) | dict(step.kwargs)).items():

        def given(other: Any, name: str = name) -> Program:
            if name in positional:
                position, others = positional.index(name), () if other is _ABSENT else (other,)
                rest = step.args[position + 1 :] if others else ()
                return with_step(program, at, replace(step, args=(*step.args[:position], *others, *rest)))
            kwargs = {key: each for key, each in {**step.kwargs, name: other}.items() if each is not _ABSENT}
            return with_step(program, at, replace(step, kwargs=kwargs))

        parameter, subject = parameters.get(name, (_ABSENT, "")), f"{name} of {callee}"
        if isinstance(value, Ref) and (parameter[0] is None or parameter[1].startswith("Optional")):
            yield fact(
                f"{name}=",
                Tier.CALL,
                f"{subject} is given",
                [given(None) if name in positional[:-1] else given(_ABSENT), given(None)],
            )
        elif name not in LEFT_ALONE and not any(isinstance(leaf, Ref) for leaf in leaves(value)) and not step.blocks:
            yield _literal_factor(step, callee, name, value, parameter, given)
        if name in _OPERANDS and type(value) in (int, float) and (specs := program.tensor_inputs):
            tensor, fresh = with_input(program, TensorInput(specs[0].dtype, (), (value,)))
            operand = replace(tensor, steps=given(Ref(fresh)).steps)
            yield fact("scalar operand", Tier.CALL, f"an operand of {callee} is a Python number", [operand])


def _index_factors(program: Program, at: int) -> Iterator[Factor]:
    step = program.steps[at]
    items = list(step.args[1]) if isinstance(step.args[1], tuple) else [step.args[1]]
    subscripts = [each for each in program.steps if each.op in _SUBSCRIPTS]
    whose = f"subscript {subscripts.index(step) + 1}" if len(subscripts) > 1 else "the subscript"
    for position, item in enumerate(items):
        parts = {"index": item}
        if isinstance(item, slice):
            parts = {"start": item.start or 0, "end": item.stop, "step": item.step or 1}
        for name, value in parts.items() if item not in (None, ...) and len(step.reads) == 1 else ():
            found = []
            for other in [*_other_values(name, value, "int"), *([None] if name == "end" else [])]:
                changed = slice(*(parts | {name: other}).values()) if isinstance(item, slice) else other
                index = (*items[:position], changed, *items[position + 1 :])
                args = step.args[0], index if isinstance(step.args[1], tuple) else changed, *step.args[2:]
                found.append(Neighbour(_text(other), [with_step(program, at, replace(step, args=args))]))
            distinct = {each.value: each for each in found if each.value != _text(value)}
            yield Factor(
                f"{name}=", Tier.CALL, f"the {name} in {whose}", _text(value), list(distinct.values()), is_notable=False
            )


def _layer_factors(program: Program, at: int) -> Iterator[Factor]:
    """A change is made to every call of the layer, since it would otherwise also part them."""
    step, layer = program.steps[at], LAYERS[program.steps[at].name]
    if any(_is_same_layer(step, each) for each in program.steps[:at]):
        return
    callee = _callee(program, at)

    def with_keywords(start: Program, **changed: Any) -> Program:
        kwargs = {key: each for key, each in {**step.kwargs, **changed}.items() if each is not _ABSENT}
        for call, each in enumerate(program.steps):
            start = with_step(start, call, replace(each, kwargs=kwargs)) if _is_same_layer(step, each) else start
        return start

    for name, value in settings_of(step.name, step.kwargs).items():
        given = lambda other, name=name: with_keywords(program, **{name: other})  # noqa: E731
        yield _literal_factor(step, callee, name, value, (_ABSENT, ""), given)
    weights = [program.state[step.kwargs[slot].name] for slot in layer.slots if slot in step.kwargs]
    for slot, (switch, _) in layer.switches.items():
        slots = layer.buffers if slot in layer.buffers else (slot,) if slot.endswith("bias") else layer.parameters
        others = [with_keywords(program, **dict.fromkeys(slots, _ABSENT))] if slot in step.kwargs else []
        width = step.kwargs.get("num_features") or (weights[0].shape[0] if weights else 1)
        if slot not in step.kwargs and type(width) is int:
            role, dtype = BUFFER if slot in layer.buffers else PARAMETER, (weights or program.tensor_inputs)[0].dtype
            grown, added = program, {}
            for each in slots:
                grown, added[each] = with_input(grown, TensorInput(dtype, (width,), (1.0,) * width, role=role))
            others = [with_keywords(grown, **{each: Ref(name) for each, name in added.items()})]
        is_on, subject = slot in step.kwargs, f"{switch} of {callee}"
        yield Factor(f"{switch}={is_on}", Tier.CALL, subject, str(is_on), [Neighbour(str(not is_on), others)])


def arguments(program: Program) -> Iterator[Factor]:
    for at, step in enumerate(program.steps):
        is_subscript = step.op in _SUBSCRIPTS
        yield from (_layer_factors if step.is_layer else _index_factors if is_subscript else _call_factors)(program, at)


def ops(program: Program) -> Iterator[Factor]:
    """Its relatives, which take the same arguments."""
    for at, step in enumerate(program.steps):
        if (row := ROW_OF.get(step.op)) is not None:
            traced = {row.name, *row.traces_to.split()}
            found = [
                Neighbour(
                    op.name, [with_step(program, at, replace(step, op=each)) for each in dict.fromkeys(spellings)]
                )
                for op in OPS
                if op.name != row.name and (op.sampler is row.sampler or traced & {*op.traces_to.split()})
                if (spellings := op.in_place_spellings if step.mutates else op.spellings)
            ]
            yield Factor(
                "op", Tier.INCIDENTAL, "the op", row.name, found[:_MOST_RELATIVES], ops=traced, is_notable=False
            )
