"""A user's pass, ready to call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch.fx import Graph, GraphModule

from magi_fuzz.errors import UsageError
from magi_fuzz.kir.nodes import Kernel
from magi_fuzz.passes import BUILT_IN, KERNEL_PASSES
from magi_fuzz.targets.spec import explain, import_object, suggestion

_MODULE_PARAMETERS = ("gm", "graph_module", "module", "mod", "model")
_BUILT_IN: dict[str, Any] = BUILT_IN | KERNEL_PASSES


@dataclass(frozen=True)
class Pass:
    spec: str
    function: Any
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

    def on_kernel(self, kernel: Kernel) -> Kernel:
        returned = self.function(kernel)
        return returned if isinstance(returned, Kernel) else kernel

    def renewed(self) -> Pass:
        """With a new instance, if it was named by its class."""
        return replace(self, function=type(self.function)()) if self.is_class else self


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


@functools.cache
def load_pass(spec: str, root: Path) -> Pass:
    if ":" not in spec and spec not in _BUILT_IN:
        raise UsageError(
            f"there is no built-in pass {spec!r}.{suggestion(spec, list(_BUILT_IN))} The built-in passes are "
            f"{', '.join(_BUILT_IN)}; name your own as path/file.py:attr or package.module:attr"
        )
    found: Any = import_object(spec, root) if ":" in spec else _BUILT_IN[spec]
    is_class = inspect.isclass(found)
    try:
        function = found() if is_class else found
    except Exception as error:
        raise UsageError(f"cannot construct {spec} with no arguments: {explain(error)}") from None
    return Pass(spec, function, is_class, _takes_module(spec, function))
