"""Whether a kernel is well formed: its scopes, its definitions and its types."""

from __future__ import annotations

import keyword
import math
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from magi_fuzz.kir import nodes
from magi_fuzz.kir.kernel import Kernel, Launch
from magi_fuzz.kir.nodes import DTYPES, INTEGERS, NUMBERS, Buffer, Let, Statement, Type, Var
from magi_fuzz.kir.printer import Printer
from magi_fuzz.program.dtypes import DTYPE_INFO

LARGEST_BLOCK = 1024
_MOST_PROGRAMS = 4096
# The printed forms need these for themselves.
_RESERVED = frozenset({"tl", "triton", "kernel", "range", "lanes", "grid", "ordered_store", *keyword.kwlist})
# A dtype, and whether it is a block.
_Found = tuple[str, bool]


class InvalidKernel(Exception):
    """`rule` is `scope`, `type` or `form`."""

    def __init__(self, message: str, rule: str) -> None:
        super().__init__(message)
        self.rule = rule


def _holds(dtype: str, value: Any) -> bool:
    if type(value) is not (info := DTYPE_INFO[dtype]).kind:
        return False
    return math.isfinite(value) if info.kind is float else bool(info.lowest <= value <= info.highest)


class _Verifier:
    def __init__(self) -> None:
        self.visible: dict[str, Var | Buffer] = {}
        self.locals: set[str] = set()
        self.declared: set[str] = set()
        self.seen: set[int] = set()
        self.statement: Statement | None = None

    def fail(self, problem: str, rule: str = "type") -> NoReturn:
        where = f", in `{Printer().heading(self.statement)}`" if self.statement else ""
        raise InvalidKernel(problem + where, rule)

    def declare(self, thing: Var | Buffer) -> None:
        name = thing.name
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or name in _RESERVED:
            self.fail(f"{name!r:.60} cannot be a name", "form")
        if name in self.declared:
            self.fail(f"{name} is declared twice", "scope")
        self.declared.add(name)
        self.visible[name] = thing

    def use(self, thing: Any, kind: type[Var | Buffer]) -> None:
        if type(thing) is not kind:
            self.fail(f"{thing!r:.60} is not a {kind.__name__}", "form")
        declared = self.visible.get(thing.name)
        if declared is None:
            where = "outside its scope" if thing.name in self.declared else "before it is declared"
            self.fail(f"{thing.name} is used {where}", "scope")
        if declared is not thing and declared != thing:
            self.fail(f"{thing.name} is used with another type than it was declared with")

    def operand(self, expression: Any, dtypes: Collection[str], role: str, may_be_block: bool = True) -> _Found:
        dtype, block = found = self.expression(expression)
        if dtype not in dtypes:
            self.fail(f"{role} is {dtype}, but must be {' or '.join(dtypes)}")
        if block and not may_be_block:
            self.fail(f"{role} is a block, but must be a scalar")
        return found

    def dtypes_for(self, op: Any, table: Mapping[str, Collection[str]]) -> Collection[str]:
        if not isinstance(op, str) or op not in table:
            self.fail(f"{op!r:.60} is not one of {', '.join(table)}", "form")
        return table[op]

    def access(self, node: nodes.Load | nodes.Store, value: Any, role: str) -> _Found:
        self.use(node.buffer, Buffer)
        _, block = self.operand(node.index, INTEGERS, "an index")
        if node.mask is not None:
            self.operand(node.mask, ("bool",), "a mask", block)
        if node.mask is not None or isinstance(node, nodes.Store):
            self.operand(value, (node.buffer.dtype,), role, block)
        return node.buffer.dtype, block

    def expression(self, node: Any) -> _Found:
        kind = type(node)
        if kind is Var:
            self.use(node, Var)
            return node.type.dtype, node.type.block
        if kind is nodes.Binary:
            dtype, left = self.operand(node.left, self.dtypes_for(node.op, nodes.BINARY), "a left operand")
            _, right = self.operand(node.right, (dtype,), "a right operand")
            return "bool" if node.op in nodes.COMPARISONS else dtype, left or right
        if kind is nodes.Const:
            if node.dtype not in DTYPES or not _holds(node.dtype, node.value):
                self.fail(f"{node.value!r:.60} is not a finite number of type {node.dtype!s:.20}")
            return node.dtype, False
        if kind is nodes.Lanes:
            return "int32", True
        if kind is nodes.Load:
            if (node.mask is None) != (node.other is None):
                self.fail("a load needs both a mask and a value for the lanes that it masks, or neither")
            return self.access(node, node.other, "the value of masked lanes")
        if kind is nodes.ProgramId and type(node.axis) is int and 0 <= node.axis < 3:
            return "int32", False
        if kind is nodes.Unary:
            return self.operand(node.operand, self.dtypes_for(node.op, nodes.UNARY), "an operand")
        if kind is nodes.Select:
            _, chooses_lanes = self.operand(node.condition, ("bool",), "a condition")
            dtype, first = self.expression(node.if_true)
            _, second = self.operand(node.if_false, (dtype,), "the other choice")
            return dtype, chooses_lanes or first or second
        if kind is nodes.Cast and node.dtype in DTYPES:
            return node.dtype, self.expression(node.operand)[1]
        if kind is nodes.Splat:
            return self.operand(node.operand, DTYPES, "what is splatted", may_be_block=False)[0], True
        if kind is nodes.Reduce:
            dtype, block = self.operand(node.operand, self.dtypes_for(node.op, nodes.REDUCTIONS), "what is reduced")
            if not block:
                self.fail("only a block can be reduced")
            return dtype, False
        self.fail(f"{node!r:.60} is not an expression", "form")

    def assignment(self, statement: Let | nodes.Assign) -> None:
        var, found = statement.var, Type(*self.expression(statement.value))
        if isinstance(statement, Let) and type(var) is Var:
            self.declare(var)
            self.locals.add(var.name)
        self.use(var, Var)
        if var.name not in self.locals:
            self.fail(f"{var.name} is a parameter or a loop's index, and cannot be assigned", "scope")
        if found != var.type:
            self.fail(f"{var.name} is of type {var.type}, but is given a value of type {found}")

    def loop(self, loop: nodes.ForLoop) -> None:
        for bound in (loop.start, loop.stop):
            self.operand(bound, ("int32",), "a loop's bound", may_be_block=False)
        if type(loop.var) is not Var or loop.var.type != nodes.INDEX:
            self.fail("a loop's index must be an int32 scalar")
        if not _holds("int32", loop.step) or not loop.step:
            self.fail("a loop's step must be an int32 constant other than 0")
        self.declare(loop.var)
        self.scope(loop.body)
        del self.visible[loop.var.name]

    def scope(self, scope: Any) -> None:
        if type(scope) is not list or id(scope) in self.seen:
            self.fail("each scope must be a list of its own", "form")
        self.seen.add(id(scope))
        for statement in scope:
            if not isinstance(statement, Statement):
                self.statement = None
                self.fail(f"{statement!r:.60} is not a statement", "form")
            self.statement = statement
            if id(statement) in self.seen:
                self.fail("one statement object stands in two places", "form")
            self.seen.add(id(statement))
            if isinstance(statement, nodes.Store):
                self.access(statement, statement.value, "a stored value")
            elif isinstance(statement, nodes.ForLoop):
                self.loop(statement)
            elif isinstance(statement, nodes.IfThenElse):
                self.operand(statement.condition, ("bool",), "a branch's condition", may_be_block=False)
                self.scope(statement.then_body)
                self.scope(statement.else_body)
            else:
                self.assignment(statement)
        for statement in scope:
            if type(statement) is Let:
                del self.visible[statement.var.name]


def verify(kernel: Kernel) -> None:
    """Raises InvalidKernel, naming the first statement that breaks a rule."""
    verifier = _Verifier()
    if type(kernel.block) is not int or not 0 < kernel.block <= LARGEST_BLOCK or kernel.block.bit_count() != 1:
        verifier.fail(f"the block must be a power of two up to {LARGEST_BLOCK}, not {kernel.block!r:.60}", "form")
    for parameter in kernel.parameters:
        is_scalar = type(parameter) is Var and not parameter.type.block
        if not (is_scalar or type(parameter) is Buffer) or nodes.dtype_of(parameter) not in NUMBERS:
            verifier.fail(f"a parameter must be a buffer or a scalar of {' or '.join(NUMBERS)}", "form")
        verifier.declare(parameter)
    verifier.scope(kernel.body)


def verify_launch(launch: Launch) -> None:
    verify(launch.kernel)
    grid, parameters = launch.grid, launch.kernel.parameters
    if not 1 <= len(grid) <= 3 or min(grid) < 1 or math.prod(grid) > _MOST_PROGRAMS:
        raise InvalidKernel(f"a grid has one to three positive sizes, and at most {_MOST_PROGRAMS} programs", "form")
    if set(launch.arguments) != {parameter.name for parameter in parameters}:
        raise InvalidKernel("there must be one argument for each parameter", "form")
    for parameter in parameters:
        given, dtype = launch.arguments[parameter.name], nodes.dtype_of(parameter)
        values = given if isinstance(given, tuple) else (given,)
        if isinstance(given, tuple) != isinstance(parameter, Buffer) or not all(_holds(dtype, v) for v in values):
            raise InvalidKernel(f"the argument for {parameter.name} does not fit its type", "type")
