"""Writes a program as the PyTorch that a person would."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from magi_fuzz.program.inputs import Call, Fill, Input, Shared, TensorInput
from magi_fuzz.program.steps import ATTRIBUTES, COND, Block, Constant, Ref, Step, placed_on
from magi_fuzz.program.training.wrappers import FUNCTION, WRAPPERS

COMPARISON, UNARY, POWER, ATOM = 1, 8, 9, 10
# name: (symbol, Python's precedence)
BINARY = {
    **{name: (symbol, COMPARISON) for name, symbol in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")]},
    "eq": ("==", COMPARISON),
    "ne": ("!=", COMPARISON),
    "or_": ("|", 2),
    "xor": ("^", 3),
    "and_": ("&", 4),
    "lshift": ("<<", 5),
    "rshift": (">>", 5),
    "add": ("+", 6),
    "sub": ("-", 6),
    "mul": ("*", 7),
    "truediv": ("/", 7),
    "floordiv": ("//", 7),
    "mod": ("%", 7),
    "matmul": ("@", 7),
    "pow": ("**", POWER),
}
PREFIX = {"neg": "-", "pos": "+", "invert": "~"}
AUGMENTED = {f"i{name.rstrip('_')}": f"{symbol}=" for name, (symbol, level) in BINARY.items() if level > COMPARISON}
# name: how many arguments it takes
OPERATORS = dict.fromkeys([*BINARY, *AUGMENTED, "getitem"], 2) | dict.fromkeys(PREFIX, 1) | {"setitem": 3}

# How the functions of a loop, and of a cond, are named.
BLOCK_ROLES = (("test", "body"), ("then", "otherwise"))

_LONGEST_INLINED, _LONGEST_RUN = 44, 3


@dataclass(frozen=True, slots=True)
class Printable:
    """The fields of a Program, which prints itself with this module."""

    calls: tuple[Call, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    # Whether it is compiled with symbolic sizes.
    dynamic: bool = False


@dataclass(frozen=True)
class _Expression:
    text: str
    precedence: int = ATOM

    def binding(self, at_least: int) -> str:
        return self.text if self.precedence >= at_least else f"({self.text})"


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    if isinstance(value, complex):  # `-0.0 + 1j` would lose the sign of its zero
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return f"torch.{value.name}" if isinstance(value, Constant) else repr(value)


class _Body:
    """Writes steps as lines, folding a value that is used once into its user where order allows."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[str], classes: list[str]) -> None:
        # Dynamo cannot trace a class statement, so these go before the function.
        self.classes = classes
        self.uses = Counter([name for step in steps for name in step.reads] + list(outputs))
        # Counted twice, since what a block reads must be computed outside it.
        self.uses.update(name for step in steps for block in step.blocks for name in block.captures)
        self.lines: list[str] = []
        self.waiting: list[tuple[str, _Expression]] = []
        self.inlined: dict[str, _Expression] = {}
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> None:
        if step.is_wrapper and WRAPPERS[step.op].is_context:
            return self.add_context(step)
        reads = step.reads
        if step.op == "operator.setitem":  # Python evaluates the assigned value first
            reads = Step(step.op, (step.args[2], *step.args[:2])).reads
        self.inline(reads[1:] if step.augments else reads)
        expression = self.expression(step)
        name = step.result
        foldable = isinstance(name, str) and self.uses[name] == 1 and not step.mutates
        if isinstance(name, str) and foldable and len(expression.text) <= _LONGEST_INLINED:
            self.waiting.append((name, expression))
            return
        self.flush()
        if isinstance(name, tuple):
            names = [part if self.uses[part] else "_" for part in name]
            self.lines.append(f"{', '.join(names) if len(names) > 1 else f'({names[0]},)'} = {expression.text}")
        else:
            self.lines.append(f"{name} = {expression.text}" if name and self.uses[name] else expression.text)

    def add_context(self, step: Step) -> None:
        self.flush()
        *lines, returned = self.lines_of(step.blocks[0])
        opening = WRAPPERS[step.op].source.format(keywords=", ".join(self.keywords(step)))
        body = [*lines, returned.replace("return", f"{step.result} =", 1)]
        self.lines += [f"with {opening}:", *(f"    {line}" for line in body)]

    def lines_of(self, block: Block) -> list[str]:
        body = _Body(block.steps, block.outputs, self.classes)
        return body.finish(block.outputs, as_tuple=isinstance(block.result, tuple))

    def keywords(self, step: Step) -> list[str]:
        return [f"{key}={self.argument(value).text}" for key, value in step.kwargs.items()]

    def autograd_function(self, step: Step) -> str:
        """The name of its class."""
        (forward, rule), name = step.blocks, f"Function_{step.result}"
        method, phase = ("jvp", "forward") if step.kwargs.get("jvp") else ("backward", "backward")
        saved, given = rule.parameters
        save = f"ctx.save_for_{phase}({'output' if step.kwargs.get('saves_output') else 'inputs[0]'})"
        is_read = saved in rule.outputs or any(saved in each.reads for each in rule.steps)
        unpacking = [f"({saved},) = ctx.saved_tensors"] if is_read else []
        methods = (
            definition(f"forward({forward.parameters[0]})", self.lines_of(forward)),
            definition("setup_context(ctx, inputs, output)", [save]),
            definition(f"{method}(ctx, {given})", [*unpacking, *self.lines_of(rule)]),
        )
        members = textwrap.indent("\n".join(f"@staticmethod\n{each}" for each in methods), "    ")
        self.classes.append(f"class {name}({FUNCTION}):\n{members}")
        return name

    def wrapped(self, step: Step) -> _Expression:
        is_class = step.op == FUNCTION
        name = self.autograd_function(step) if is_class else self.function(step.blocks[0], f"body_{step.result}").text
        operands = [self.argument(each).text for each in step.args[len(step.blocks) :]]
        text = WRAPPERS[step.op].source.format(*operands, f=name, keywords=", ".join(self.keywords(step)))
        return _Expression(text.replace(", )", ")"))

    def finish(self, outputs: tuple[str, ...], as_tuple: bool = False) -> list[str]:
        self.inline(list(outputs))
        self.flush()
        returned = ", ".join(self.argument(Ref(name)).text for name in outputs)
        returned = f"({returned},)" if as_tuple and len(outputs) == 1 else returned
        return [*self.lines, f"return {returned}"] if outputs else self.lines or ["pass"]

    def inline(self, reads: list[str]) -> None:
        for name in reversed(reads):
            if self.waiting and self.waiting[-1][0] == name:
                self.inlined[name] = self.waiting.pop()[1]
        if any(name in reads for name, _ in self.waiting):
            self.flush()

    def flush(self) -> None:
        self.lines += [f"{name} = {expression.text}" for name, expression in self.waiting]
        self.waiting.clear()

    def argument(self, value: Any) -> _Expression:
        if isinstance(value, Ref):
            return self.inlined.get(value.name) or _Expression(value.name)
        if isinstance(value, list | tuple):
            items = ", ".join(self.argument(item).text for item in value)
            return _Expression(
                f"[{items}]" if isinstance(value, list) else f"({items},)" if len(value) == 1 else f"({items})"
            )
        if isinstance(value, slice):
            return _Expression(f"slice{self.argument((value.start, value.stop, value.step)).text}")
        text = "..." if value is ... else literal(value)
        return _Expression(text, UNARY if text.startswith("-") else ATOM)

    def function(self, block: Block, name: str) -> _Expression:
        """A lambda if the block is one short expression, and otherwise the name of a new nested function."""
        lines = self.lines_of(block)
        parameters = ", ".join(block.parameters)
        if len(lines) == 1 and len(returned := lines[0].removeprefix("return ")) <= _LONGEST_INLINED:
            returned = f"({returned})" if len(block.outputs) > 1 else returned
            return _Expression(f"{f'lambda {parameters}'.rstrip()}: {returned}")
        self.flush()
        self.lines += definition(f"{name}({parameters})", lines).splitlines()
        return _Expression(name)

    def subscript(self, index: Any) -> str:
        def one(item: Any) -> str:
            if not isinstance(item, slice):
                return self.argument(item).text
            start, stop, step = ("" if p is None else self.argument(p).text for p in (item.start, item.stop, item.step))
            return f"{start}:{stop}:{step}" if step else f"{start}:{stop}"

        if isinstance(index, tuple) and index:
            return ", ".join(map(one, index)) + ("," if len(index) == 1 else "")
        return one(index)

    def expression(self, step: Step) -> _Expression:
        if step.is_wrapper:
            return self.wrapped(step)
        roles = (f"{role}_{step.defines[0]}" for role in BLOCK_ROLES[step.op == COND])
        operands = [self.function(a, next(roles)) if isinstance(a, Block) else self.argument(a) for a in step.args]
        if step.op.startswith("operator."):
            return self.operator(step, operands)
        function = step.name if step.is_from_library else step.op.removeprefix("builtins.")
        if step.op.startswith("Tensor."):
            function = f"{operands.pop(0).binding(ATOM)}.{step.name}"
        if step.op in ATTRIBUTES:
            return _Expression(function)
        return _Expression(f"{function}({', '.join([operand.text for operand in operands] + self.keywords(step))})")

    def operator(self, step: Step, operands: list[_Expression]) -> _Expression:
        if step.name in PREFIX:
            return _Expression(PREFIX[step.name] + operands[0].binding(POWER), UNARY)
        if step.name in AUGMENTED:
            return _Expression(f"{operands[0].text} {AUGMENTED[step.name]} {operands[1].text}")
        if step.name in BINARY:
            symbol, level = BINARY[step.name]
            left = operands[0].binding(level + (level in (COMPARISON, POWER)))
            return _Expression(f"{left} {symbol} {operands[1].binding(level + 1)}", level)
        element = f"{operands[0].binding(ATOM)}[{self.subscript(step.args[1])}]"
        return _Expression(element if step.name == "getitem" else f"{element} = {operands[2].text}")


def definition(signature: str, lines: list[str]) -> str:
    return "\n    ".join([f"def {signature}:", *lines]) + "\n"


def function_source(program: Printable, device: str = "cpu", name: str = "program") -> str:
    body = _Body(placed_on(device, program.steps), program.outputs, [])
    function = definition(f"{name}({', '.join(program.calls[0])})", body.finish(program.outputs))
    return "\n\n".join([*body.classes, function])


def nested(values: list[Any], shape: tuple[int, ...]) -> Any:
    if not shape:
        return values[0]
    size = len(values) // shape[0]
    return [nested(values[row * size : (row + 1) * size], shape[1:]) for row in range(shape[0])]


def _without_runs(spec: TensorInput, shape: tuple[int, ...]) -> str:
    """For a tensor that has one value throughout, unless its elements are quicker to read than its shape."""
    assert isinstance(spec.data, tuple)
    value, is_plain = spec.data[0] if spec.data else None, spec.dtype == "float32"
    if len(set(map(repr, spec.data))) != 1 or (len(shape) < 2 and len(spec.data) <= _LONGEST_RUN):
        return ""
    if maker := {"1.0": "ones", "1": "ones", "0.0": "zeros", "0": "zeros"}.get(repr(value)):
        return f"torch.{maker}({', '.join(map(str, shape))}{'' if is_plain else f', dtype=torch.{spec.dtype}'})"
    # Unlike `torch.tensor`, `full` refuses a number that its dtype cannot hold.
    if not isinstance(value, int | float) or abs(value) > 100:
        return ""
    dtype = "" if is_plain and type(value) is float else f", dtype=torch.{spec.dtype}"
    return f"torch.full({shape}, {literal(value)}{dtype})"


def values_source(spec: TensorInput, device: str, shape: tuple[int, ...] | None = None) -> str:
    """The input's data as a flat tensor, or as one of the given shape."""
    place = "" if device == "cpu" else f".to({device!r})"
    if isinstance(spec.data, Fill):
        fill = spec.data
        flat = f"fill({fill.count}, {fill.seed}, {fill.low}, {fill.high}, {fill.divisor}).to(torch.{spec.dtype}){place}"
        return flat if shape is None or len(shape) == 1 else f"{flat}.reshape({shape}).detach()"
    assert isinstance(spec.data, tuple)
    implied = {"float32": float, "int64": int, "bool": bool}.get(spec.dtype)
    obvious = (spec.dtype == "float32" or spec.data) and all(type(value) is implied for value in spec.data)
    dtype = "" if obvious else f", dtype=torch.{spec.dtype}"
    if shape is not None and not spec.data:
        return f"torch.zeros({shape}{dtype}){place}"
    if short := _without_runs(spec, (len(spec.data),) if shape is None else shape):
        return short + place
    values = list(spec.data) if shape is None else nested(list(spec.data), shape)
    return f"torch.tensor({literal(values)}{dtype}){place}"


def input_lines(call: Call, device: str = "cpu") -> list[str]:
    """Statements that bind each parameter to its argument."""
    specs = {name: spec for name, spec in call.items() if isinstance(spec, TensorInput)}
    owners = {spec.data.name for spec in specs.values() if isinstance(spec.data, Shared)}
    lines = [f"{name}_storage = {values_source(spec, device)}" for name, spec in specs.items() if name in owners]

    def value(name: str, spec: Input) -> str:
        if not isinstance(spec, TensorInput):
            return literal(spec)
        suffix = ".requires_grad_()" if spec.requires_grad else ""
        if isinstance(spec.data, Shared):
            same_dtype = specs[spec.data.name].dtype == spec.dtype
            storage = f"{spec.data.name}_storage" + ("" if same_dtype else f".view(torch.{spec.dtype})")
        elif name in owners:
            storage, suffix = f"{name}_storage", f".detach(){suffix}" if spec.is_compact else suffix
        elif spec.is_compact:
            return values_source(spec, device, spec.shape) + suffix
        else:
            storage = values_source(spec, device)
        offset = f", {spec.offset}" if spec.offset else ""
        return f"{storage}.as_strided({spec.shape}, {spec.effective_strides}{offset}){suffix}"

    return lines + [f"{name} = {value(name, spec)}" for name, spec in call.items()]
