"""Recognises `+ - * /` and the six comparisons in every spelling that a captured graph uses."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch.fx import Node
from torch.fx.node import Argument, Target

# a < b is b > a
MIRRORED_COMPARISONS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}

# The names that torch has for each op, the usual one first.
_ARITHMETIC = ("add", "sub subtract", "mul multiply", "div divide true_divide")
_COMPARISONS = ("lt less", "le less_equal", "gt greater", "ge greater_equal", "eq", "ne not_equal")


@dataclass(frozen=True)
class Spelling:
    name: str
    is_operator: bool = False
    is_reversed: bool = False


@dataclass(frozen=True)
class BinaryOp:
    """`torch.<name>(left, right, **keywords)`, or Python's operator of that meaning."""

    name: str
    left: Argument
    right: Argument
    keywords: Mapping[str, Argument]
    is_operator: bool

    @property
    def is_comparison(self) -> bool:
        return self.name in MIRRORED_COMPARISONS

    def swapped(self) -> "BinaryOp":
        """The operands in the other order, with a comparison mirrored to match."""
        return replace(self, name=MIRRORED_COMPARISONS.get(self.name, self.name), left=self.right, right=self.left)


def _function_spellings(function: str, spelling: Spelling) -> dict[Target, Spelling]:
    packet = getattr(torch.ops.aten, function)
    overloads = [getattr(packet, name) for name in packet.overloads() if name.startswith(("Tensor", "Scalar"))]
    return dict.fromkeys([function, getattr(torch, function), packet, *overloads], spelling)


def _all_spellings() -> dict[Target, Spelling]:
    spellings = _function_spellings("rsub", Spelling("sub", is_reversed=True))
    for name, *aliases in map(str.split, _ARITHMETIC + _COMPARISONS):
        for function in (name, *aliases):
            spellings |= _function_spellings(function, Spelling(name))
        python_name = "truediv" if name == "div" else name
        spellings[getattr(operator, python_name)] = spellings[f"__{python_name}__"] = Spelling(name, is_operator=True)
        if name not in MIRRORED_COMPARISONS:
            spellings[f"__r{python_name}__"] = Spelling(name, is_operator=True, is_reversed=True)
    return spellings


_SPELLINGS = _all_spellings()


def parse_binary_op(node: Node) -> BinaryOp | None:
    """The node as a binary op that returns a new value, or None if it is anything else."""
    spelling = _SPELLINGS.get(node.target) if node.op in ("call_function", "call_method") else None
    if spelling is None or len(node.args) != 2:
        return None
    if any(key not in ("alpha", "rounding_mode") or isinstance(value, Node) for key, value in node.kwargs.items()):
        return None
    left, right = reversed(node.args) if spelling.is_reversed else node.args
    keywords = {key: value for key, value in node.kwargs.items() if value is not None}
    return BinaryOp(spelling.name, left, right, keywords, spelling.is_operator)
