"""A kernel IR: loop nests over blocks of numbers, with a visitor and a deferred mutator. It needs no torch."""
# ruff: noqa: F403, F405

from magi_fuzz.kir.codec import from_json, to_json
from magi_fuzz.kir.interpreter import KernelFault, run
from magi_fuzz.kir.kernel import Kernel, Launch
from magi_fuzz.kir.lowering import to_triton
from magi_fuzz.kir.mutator import MutationError, Mutator
from magi_fuzz.kir.nodes import *
from magi_fuzz.kir.traversal import Names, clone, expressions, statements, substitute, with_plain_names
from magi_fuzz.kir.verifier import InvalidKernel, verify
from magi_fuzz.kir.visitor import ReadOnlyVisitor, Visitor

__all__ = [
    "Assign",
    "Binary",
    "Buffer",
    "Cast",
    "Const",
    "Expression",
    "ForLoop",
    "IfThenElse",
    "InvalidKernel",
    "Kernel",
    "KernelFault",
    "Lanes",
    "Launch",
    "Let",
    "Load",
    "MutationError",
    "Mutator",
    "Names",
    "ProgramId",
    "ReadOnlyVisitor",
    "Reduce",
    "Scope",
    "Select",
    "Splat",
    "Statement",
    "Store",
    "Type",
    "Unary",
    "Var",
    "Visitor",
    "clone",
    "expressions",
    "from_json",
    "run",
    "statements",
    "substitute",
    "to_json",
    "to_triton",
    "verify",
    "with_plain_names",
]
