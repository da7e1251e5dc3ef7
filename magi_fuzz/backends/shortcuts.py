"""Skips work of torch.compile that cannot change a kernel or a result."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import sympy
from torch._decomp.decompositions_for_rng import PhiloxStateTracker
from torch._dynamo import guards
from torch._inductor import config
from torch._inductor.codecache import FxGraphCachePickler
from torch._inductor.dtype_propagation import DtypePropagationOpsHandler
from torch._inductor.utils import op_dtype_propagation_rules

_sympy_simplify = sympy.simplify
_build_dtype_rules = DtypePropagationOpsHandler.__init__
_rules_built: set[int] = set()


def _is_linear(expression: Any) -> bool:
    return isinstance(expression, sympy.Expr) and all(
        factor.is_Integer and (term.is_Symbol or term == 1)
        for term, factor in expression.as_coefficients_dict().items()
    )


@functools.lru_cache(20_000)
def _simplify(expression: Any, **options: Any) -> Any:
    """Index expressions recur from one program to the next, and most are linear, which sympy leaves as they are."""
    return expression if _is_linear(expression) else _sympy_simplify(expression, **options)


def _build_if_rules_were_added(handler: DtypePropagationOpsHandler) -> None:
    """Inductor rebuilds this singleton for every operation that it generates."""
    if len(op_dtype_propagation_rules) not in _rules_built:
        _build_dtype_rules(handler)
        _rules_built.add(len(op_dtype_propagation_rules))


@contextlib.contextmanager
def shortcuts() -> Iterator[None]:
    with (
        # Only a log reads this benchmark of the guards, which flushes the processor's caches.
        mock.patch.object(guards, "profile_guard_manager", lambda *arguments: 0.0),
        # Likewise this account of a cache key.
        mock.patch.object(FxGraphCachePickler, "debug_lines", lambda *arguments: []),
        mock.patch.object(DtypePropagationOpsHandler, "__init__", _build_if_rules_were_added),
        mock.patch.object(sympy, "simplify", _simplify),
        # Only `functionalize_rng_ops`, which is off, reads the twelve fake tensors that this makes.
        mock.patch.object(PhiloxStateTracker, "reset", lambda: None),
        # Partitions serve CUDA graphs, and the harness serves people.
        config.patch(graph_partition=False, benchmark_harness=False),
    ):
        yield
