"""A kernel as Triton source."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from magi_fuzz.kir import nodes
from magi_fuzz.kir.kernel import Kernel
from magi_fuzz.kir.nodes import Buffer, Const, Statement, Store
from magi_fuzz.kir.printer import INFIX, Printed, Printer
from magi_fuzz.kir.traversal import names_read, statements
from magi_fuzz.program.printer import ATOM, BINARY

# On tensors, though not on Python's integers, these two round toward zero.
_OPERATORS = INFIX | {"div": BINARY["floordiv"], "rem": BINARY["mod"]}
_ORDERED_STORE = """@triton.jit
def ordered_store(pointer, value, mask):
    # Lanes are spread over threads, which Triton does not keep in step around global memory.
    tl.debug_barrier()
    tl.store(pointer, value, mask)
    tl.debug_barrier()


"""


@dataclass(frozen=True)
class _Typed:
    """A constant that must be a tensor. A bare literal would follow Python's rules, or take another dtype."""

    constant: Const


def _typed(node: Any) -> Any:
    return _Typed(node) if isinstance(node, Const) else node


def _dtype(name: str) -> str:
    return "tl.int1" if name == "bool" else f"tl.{name}"


def _revisited(kernel: Kernel) -> set[str]:
    """The buffers in which a store may meet another access."""
    every = list(statements(kernel.body))
    looped = [inner for each in every if isinstance(each, nodes.ForLoop) for inner in statements(each.body)]
    stores = Counter(each.buffer.name for each in every + looped if isinstance(each, Store))
    loaded = names_read(*every)
    return {name for name, count in stores.items() if count > 1 or name in loaded}


class _Lowering(Printer):
    def __init__(self, kernel: Kernel) -> None:
        self._block, self.ordered = kernel.block, _revisited(kernel)

    def heading(self, statement: Statement) -> str:
        match statement:
            case nodes.Let(var, value):
                return f"{var.name} = {self.text(value)}"
            case Store(buffer, index, value, mask):
                function = "ordered_store" if buffer.name in self.ordered else "tl.store"
                return f"{function}({self.pointer(buffer, index)}, {self.text(value)}, {self.text(_typed(mask))})"
        return super().heading(statement)

    def pointer(self, buffer: Buffer, index: Any) -> str:
        return f"{buffer.name} + {self.text(index, INFIX['add'][1] + 1)}"

    def expression(self, node: Any) -> Printed:
        match node:
            case _Typed(Const(value, dtype)) | Const(value, "int64" as dtype):
                return f"tl.full([], {value!r}, {_dtype(dtype)})", ATOM
            case nodes.ProgramId(axis):
                return f"tl.program_id({axis})", ATOM
            case nodes.Lanes():
                return f"tl.arange(0, {self._block})", ATOM
            case nodes.Unary("abs", operand):
                return self.call("tl.abs", _typed(operand))
            case nodes.Unary(op, operand):
                return super().expression(nodes.Unary(op, _typed(operand)))
            case nodes.Binary("min" | "max" as op, left, right):
                return self.call(f"tl.{op}imum", _typed(left), right)
            case nodes.Binary(op, left, right):
                return self.infix(*_OPERATORS[op], _typed(left), right)
            case nodes.Select(condition, if_true, if_false):
                return self.call("tl.where", condition, _typed(if_true), if_false)
            case nodes.Cast(operand, dtype):
                return f"{self.text(_typed(operand), ATOM)}.to({_dtype(dtype)})", ATOM
            case nodes.Splat(operand):
                return f"tl.full([{self._block}], {self.text(operand)}, {_dtype(operand.type.dtype)})", ATOM
            case nodes.Reduce(op, operand):
                return f"tl.{op}({self.text(operand)}, 0)", ATOM
            case nodes.Load(buffer, index, mask, other):
                masking = "" if mask is None else f", {self.text(_typed(mask))}, {self.text(other)}"
                return f"tl.load({self.pointer(buffer, index)}{masking})", ATOM
        return super().expression(node)


def to_triton(kernel: Kernel) -> str:
    """A module that defines `kernel`, for a kernel that verifies."""
    lowering = _Lowering(kernel)
    parameters = [
        each.name if isinstance(each, Buffer) else f"{each.name}: {_dtype(each.type.dtype)}"
        for each in kernel.parameters
    ]
    # Triton would turn an argument of 1 into a Python constant.
    scalars = [each.name for each in kernel.parameters if not isinstance(each, Buffer)]
    lines = [f"@triton.jit(do_not_specialize={scalars})", f"def kernel({', '.join(parameters)}):"]
    opening = "import triton\nimport triton.language as tl\n\n\n" + (_ORDERED_STORE if lowering.ordered else "")
    return opening + "\n".join([*lines, *lowering.scope(kernel.body), ""])
