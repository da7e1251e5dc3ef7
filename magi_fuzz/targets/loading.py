"""A user's pass, ready to call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.fx import Graph, GraphModule

from magi_fuzz.errors import UsageError
from magi_fuzz.passes import BUILT_IN
from magi_fuzz.targets.spec import explain, import_object, suggestion

_MODULE_PARAMETERS = ("gm", "graph_module", "module", "mod", "model")


@dataclass(frozen=True)
class Pass:
    spec: str
    function: Callable[[Any], Any]
    is_class: bool
    takes_module: bool

    @property
    def stages(self) -> tuple[str, ...]:
        """The stages that the pass declares, if any."""
        return tuple(getattr(self.function, "stages", ()))

    @property
    def idempotent(self) -> bool:
        return getattr(self.function, "idempotent", False) is True

    def __call__(self, module: GraphModule) -> GraphModule:
        returned = self.function(module if self.takes_module else module.graph)
        if isinstance(returned, Graph) and returned is not module.graph:
            module.graph = returned
        return returned if isinstance(returned, GraphModule) else module


def _takes_module(spec: str, function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function)
        signature.bind(None)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{spec} cannot be called with just a graph ({error}); wrap it in a function that can"
        ) from None
    first = next(iter(signature.parameters.values()))
    if first.annotation is not first.empty:
        return "GraphModule" in str(first.annotation)
    return first.name in _MODULE_PARAMETERS


def built_in_names() -> list[str]:
    return list(BUILT_IN)


@functools.cache
def load_pass(spec: str, root: Path) -> Pass:
    if ":" not in spec and spec not in BUILT_IN:
        raise UsageError(
            f"there is no built-in pass {spec!r}.{suggestion(spec, built_in_names())} The built-in passes are "
            f"{', '.join(BUILT_IN)}; name your own as path/file.py:attr or package.module:attr"
        )
    found: Any = import_object(spec, root) if ":" in spec else BUILT_IN[spec]
    is_class = inspect.isclass(found)
    try:
        function = found() if is_class else found
    except Exception as error:
        raise UsageError(f"cannot construct {spec} with no arguments: {explain(error)}") from None
    return Pass(spec, function, is_class, _takes_module(spec, function))
