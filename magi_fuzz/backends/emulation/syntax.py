"""Give Python syntax the meaning that Triton's compiler gives it, where operator overloading cannot."""

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any

import triton.language as tl


def as_python(function: Any, semantic: Any) -> Callable[..., Any]:
    """Turn a `@triton.jit` function into one that Python can call."""
    tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(function.src)))
    builtins = {"min": _extended(min, tl.minimum), "max": _extended(max, tl.maximum)}
    namespace: dict[str, Any] = {**builtins, **function.fn.__globals__, "_syntax": _Meanings(semantic)}
    exec(compile(tree, f"<{function.__name__}>", "exec"), namespace)
    result: Callable[..., Any] = namespace[function.__name__]
    return result


def _extended(on_constants: Callable[..., Any], on_tensors: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        has_tensor = any(isinstance(value, tl.tensor) for value in values)
        return functools.reduce(on_tensors, values) if has_tensor else on_constants(*values)

    return apply


class _Rewriter(ast.NodeTransformer):
    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """x = 1  →  x = assigned(1)"""
        self.generic_visit(node)
        node.value = _call("assigned", node.value)
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        """for i in range(a, b):  →  for i in counted(a, b):"""
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "range":
            node.iter = _call("counted", *node.iter.args)
        return node

    def _visit_test(self, node: ast.If | ast.IfExp | ast.While | ast.Assert) -> ast.AST:
        """if a:  →  if holds(a):"""
        self.generic_visit(node)
        node.test = _call("holds", node.test)
        return node

    visit_If = visit_IfExp = visit_While = visit_Assert = _visit_test

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        """not a  →  negated(a)"""
        self.generic_visit(node)
        return _call("negated", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        """a or b  →  joined(True, lambda: a, lambda: b)"""
        self.generic_visit(node)
        no_parameters = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = [ast.Lambda(no_parameters, value) for value in node.values]
        return _call("joined", ast.Constant(isinstance(node.op, ast.Or)), *operands)


def _call(meaning: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name("_syntax", ast.Load()), meaning, ast.Load()), list(arguments), [])


class _Meanings:
    def __init__(self, semantic: Any) -> None:
        self._semantic = semantic

    def assigned(self, value: Any) -> Any:
        """A number becomes a typed scalar, and so takes part in type promotion."""
        if type(value) is tuple:
            return tuple(map(self.assigned, value))
        return self._semantic.to_tensor(value, check_type=False)

    def counted(self, *bounds: Any) -> Iterator[Any]:
        """A loop's index is a typed scalar too, so its `//` and `%` round toward zero."""
        dtype = functools.reduce(self._semantic.integer_promote_impl, (self.assigned(each).dtype for each in bounds))
        return (tl.full([], index, dtype) for index in range(*bounds))

    def holds(self, value: Any) -> bool:
        return bool(value.handle.data.item() if isinstance(value, tl.tensor) else value)

    def negated(self, value: Any) -> Any:
        return self._semantic.not_(value) if isinstance(value, tl.tensor) else not value

    def joined(self, decisive: bool, *operands: Callable[[], Any]) -> Any:
        """Constants short-circuit; tensors combine element by element."""
        combine = self._semantic.logical_or if decisive else self._semantic.logical_and
        combined = None
        for operand in operands:
            value = operand()
            if isinstance(value, tl.tensor):
                combined = value if combined is None else combine(combined, value)
            elif bool(value) == decisive:
                return value
        return value if combined is None else combined
