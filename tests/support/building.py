"""Programs for tests, written as source text."""

import ast
import itertools
from dataclasses import replace

import torch

from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.program.data import Program
from magi_fuzz.program.steps import Block, Constant, Ref, Step
from magi_fuzz.program.tensors import as_input

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.Lt: "lt",
    ast.Gt: "gt",
    ast.USub: "neg",
}


def parse(source, **inputs):
    """parse("a = x + 1; return a.relu()", x=[1.0, 2.0]). An input is a tensor, nested lists or a TensorInput.

    A `torch.while_loop` gives the last value that it carries.
    """
    steps, names, numbers = [], {}, itertools.count()

    def emit(op, args, kwargs=()):
        step = Step(op, tuple(map(value, args)), {keyword.arg: value(keyword.value) for keyword in kwargs})
        result = None if step.mutates or step.name == "_assert_async" else f"v{next(numbers)}"
        if op == "torch.while_loop":
            result = tuple(f"v{next(numbers)}" for _ in step.args[2])
        steps.append(Step(op, step.args, step.kwargs, result))
        return Ref(result[-1] if isinstance(result, tuple) else result)

    def block(parameters, body):
        start, returned = len(steps), value(body)
        inner, steps[start:] = tuple(steps[start:]), []
        return Block(parameters, inner, returned.name if isinstance(returned, Ref) else tuple(r.name for r in returned))

    def value(node):
        match node:
            case None:
                return None
            case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
                return ast.literal_eval(node)
            case ast.Name(name):
                return names.get(name, Ref(name))
            case ast.Attribute(ast.Name("torch"), name):
                return Constant(name)
            case ast.Tuple(items) | ast.List(items):
                return (tuple if isinstance(node, ast.Tuple) else list)(map(value, items))
            case ast.Lambda(arguments, body):
                return block(tuple(argument.arg for argument in arguments.args), body)
            case ast.Attribute(subject, "shape"):
                return emit("Tensor.shape", [subject])
            case ast.Slice(start, stop, step):
                return slice(value(start), value(stop), value(step))
            case ast.Subscript(subject, index):
                return emit("operator.getitem", [subject, index])
            case ast.UnaryOp(op, operand):
                return emit(f"operator.{OPERATORS[type(op)]}", [operand])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return emit(f"operator.{OPERATORS[type(op)]}", [left, right])
            case ast.Call(ast.Attribute(ast.Name("torch" | "F" as owner), name), args, kwargs):
                return emit(f"{owner}.{name}", args, kwargs)
            case ast.Call(ast.Attribute(subject, name), args, kwargs):
                return emit(f"Tensor.{name}", [subject, *args], kwargs)
        raise NotImplementedError(ast.unparse(node))

    outputs = ()
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name(name)], right):
                names[name] = value(right)
            case ast.Assign([ast.Subscript(subject, index)], right):
                emit("operator.setitem", [subject, index, right])
            case ast.AugAssign(target, op, right):
                emit(f"operator.i{OPERATORS[type(op)]}", [target, right])
            case ast.Return(returned):
                outputs = tuple(value(item).name for item in getattr(returned, "elts", [returned]))
            case ast.Expr(call):
                value(call)
    call = {
        name: as_input(torch.as_tensor(given), keep_order=True) if isinstance(given, list | torch.Tensor) else given
        for name, given in inputs.items()
    }
    return Program((call,), tuple(steps), outputs)


def at_sizes(source, *sizes):
    """With symbolic sizes, and one call for each length of `x`."""
    programs = [parse(source, x=torch.arange(1.0, size + 1)) for size in sizes]
    return replace(programs[0], calls=tuple(program.calls[0] for program in programs), dynamic=True)


def generated(count, seed="tests", **options):
    choices = SeededChoices(seed)
    return [generate(choices, Options(**options)) for _ in range(count)]
