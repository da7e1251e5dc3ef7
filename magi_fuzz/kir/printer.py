"""Writes a kernel for people to read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from magi_fuzz.kir import nodes
from magi_fuzz.kir.nodes import Buffer, Scope, Statement
from magi_fuzz.program import printer as python

_PYTHON_NAMES = {"and": "and_", "or": "or_"}
# op: (symbol, precedence)
INFIX = {op: python.BINARY[name] for op in nodes.BINARY if (name := _PYTHON_NAMES.get(op, op)) in python.BINARY}
# Text, and how tightly it binds.
Printed = tuple[str, int]


class Printer:
    """It also prints kernels that do not verify, so that a broken one can be shown."""

    def kernel(self, parameters: Sequence[Buffer | nodes.Var], body: Scope) -> str:
        declared = ", ".join(
            f"{each.name}: {f'{each.dtype}[]' if isinstance(each, Buffer) else each.type.dtype}" for each in parameters
        )
        return "\n".join([f"def kernel({declared}):", *self.scope(body)]) + "\n"

    def scope(self, scope: Scope) -> Iterator[str]:
        lines = [] if scope else ["pass"]
        for statement in scope:
            lines.append(self.heading(statement))
            if isinstance(statement, nodes.ForLoop):
                lines += self.scope(statement.body)
            elif isinstance(statement, nodes.IfThenElse):
                lines += self.scope(statement.then_body)
                lines += ["else:", *self.scope(statement.else_body)] if statement.else_body else []
        return ("    " + line for line in lines)

    def heading(self, statement: Statement) -> str:
        """A statement's first line."""
        match statement:
            case nodes.Let(var, value):
                return f"let {self.text(var)} = {self.text(value)}"
            case nodes.Assign(var, value):
                return f"{self.text(var)} = {self.text(value)}"
            case nodes.Store(buffer, index, value, mask):
                return f"{self.element(buffer, index, mask)} = {self.text(value)}"
            case nodes.ForLoop(var, start, stop, _, step):
                bounds = [self.text(start), self.text(stop)] + ([] if step == 1 else [repr(step)])
                return f"for {self.text(var)} in range({', '.join(bounds)}):"
            case nodes.IfThenElse(condition):
                return f"if {self.text(condition)}:"
        return repr(statement)

    def element(self, buffer: Any, index: Any, mask: Any, other: Any = None) -> str:
        masked = "" if mask is None else f" if {self.text(mask)}"
        otherwise = "" if other is None else f" else {self.text(other)}"
        return f"{getattr(buffer, 'name', buffer)}[{self.text(index)}{masked}{otherwise}]"

    def text(self, node: Any, binding: int = 0) -> str:
        text, precedence = self.expression(node)
        return text if precedence >= binding else f"({text})"

    def call(self, function: str, *arguments: Any) -> Printed:
        return f"{function}({', '.join(map(self.text, arguments))})", python.ATOM

    def infix(self, symbol: str, precedence: int, left: Any, right: Any) -> Printed:
        first = self.text(left, precedence + (precedence == python.COMPARISON))
        return f"{first} {symbol} {self.text(right, precedence + 1)}", precedence

    def expression(self, node: Any) -> Printed:
        match node:
            case nodes.Const(value, "int64"):
                return f"int64({value!r})", python.ATOM
            case nodes.Const(value):
                return repr(value), python.UNARY if repr(value).startswith("-") else python.ATOM
            case nodes.Var(name):
                return str(name), python.ATOM
            case nodes.ProgramId(axis):
                return f"program_id({axis})", python.ATOM
            case nodes.Lanes():
                return "lanes", python.ATOM
            case nodes.Unary("neg" | "not" as op, operand):
                return ("-" if op == "neg" else "~") + self.text(operand, python.POWER), python.UNARY
            case nodes.Binary(str(op), left, right):
                return self.infix(*INFIX[op], left, right) if op in INFIX else self.call(op, left, right)
            case nodes.Unary(op, operand) | nodes.Reduce(op, operand) | nodes.Cast(operand, op):
                return self.call(op, operand)
            case nodes.Select(condition, if_true, if_false):
                return self.call("select", condition, if_true, if_false)
            case nodes.Splat(operand):
                return self.call("splat", operand)
            case nodes.Load(buffer, index, mask, other):
                return self.element(buffer, index, mask, other), python.ATOM
        return repr(node), python.ATOM
