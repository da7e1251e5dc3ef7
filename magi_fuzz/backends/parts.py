"""The parts of torch.compile that work on a program: which of them ran, and turning one off."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch._dynamo.config
import torch._functorch.config
from torch._inductor import config
from torch._inductor.compiler_bisector import CompilerBisector
from torch._inductor.pattern_matcher import GraphPatternEntry, LoweringPatternEntry, ReplacementPatternEntry
from torch.fx import GraphModule
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from magi_fuzz.backends.backend import Part, PartKind

CACHE, VIEW_REPLAY = Part(PartKind.OTHER, "cache of AOTAutograd"), Part(PartKind.OTHER, "replay of views")
# Optimisations with no pass of their own, and the config, the key and the value that turn each off.
Switches = dict[Part, tuple[Any, str, Any]]


def _settings(owner: Any, values: dict[str, Any]) -> Switches:
    return {Part(PartKind.SETTING, key): (owner, key, value) for key, value in values.items()}


BEFORE_INDUCTOR = _settings(torch._dynamo.config, {"specialize_float": True}) | {
    VIEW_REPLAY: (torch._functorch.config, "view_replay_for_aliased_outputs", False)
}
IN_INDUCTOR = _settings(
    config,
    {"cpp.simdlen": 1, "constant_and_index_propagation": False, "inplace_buffers": False, "allow_buffer_reuse": False},
)
_SWITCHES = {CACHE: (torch._functorch.config, "enable_autograd_cache", False), **BEFORE_INDUCTOR, **IN_INDUCTOR}
_ENTRIES = (GraphPatternEntry, LoweringPatternEntry, ReplacementPatternEntry)


def pattern_name(entry: Any) -> str:
    """One name for all the forms, dtypes and modes that a pattern is registered for."""
    name = getattr(getattr(entry, "handler", None), "__name__", None) or getattr(entry, "pattern_name", None)
    return re.sub(r"(_(\d+|half|bs1|mask_fp32|training|inference))+$", "", name or "replacement").strip("_")


def _form(module: GraphModule) -> list[Any]:
    return [(node, node.target, node.all_input_nodes) for node in module.graph.nodes]


class _Watcher:
    def __init__(self, off: Part | None) -> None:
        self._off = off
        self.ran: list[Part] = []

    def allows(self, part: Part) -> bool:
        self.ran.append(part)
        return part != self._off

    def pattern(self, apply: Callable[..., None]) -> Callable[..., None]:
        def watched(entry: Any, *arguments: Any) -> None:
            if self.allows(Part(PartKind.PATTERN, pattern_name(entry))):
                apply(entry, *arguments)

        return watched

    def graph_pass(self, apply: Callable[..., Any]) -> Callable[..., Any]:
        def watched(observer: GraphTransformObserver, function: Any) -> Any:
            if (part := Part(PartKind.PASS, observer.passname)) == self._off:
                return None
            before, count = _form(observer.gm), len(self.ran)
            result = apply(observer, function)
            by_patterns = any(each.kind is PartKind.PATTERN for each in self.ran[count:])
            if not by_patterns and _form(observer.gm) != before:
                self.ran.append(part)
            return result

        return watched

    def is_disabled(self, backend: str, subsystem: str, describe: Callable[[], str] = str) -> bool:
        """Torch asks its own bisector this before each decomposition and lowering."""
        if subsystem == "decomposition":
            return not self.allows(Part(PartKind.DECOMPOSITION, re.findall(r"\.(\w+)", describe())[0]))
        if subsystem == "lowerings":
            return not self.allows(Part(PartKind.LOWERING, re.sub(r"(_default|_tensor|_\d+)+$", "", describe())))
        return False


@contextlib.contextmanager
def watched(off: Part | None = None) -> Iterator[list[Part]]:
    """Yields a list that fills with the parts that run inside. A pass counts only if it changes the graph."""
    watcher = _Watcher(off)
    with contextlib.ExitStack() as stack:
        for entry in _ENTRIES:
            stack.enter_context(mock.patch.object(entry, "apply", watcher.pattern(entry.apply)))
        for name in ("apply_graph_pass", "apply_gm_pass"):
            watching = watcher.graph_pass(getattr(GraphTransformObserver, name))
            stack.enter_context(mock.patch.object(GraphTransformObserver, name, watching))
        stack.enter_context(mock.patch.object(CompilerBisector, "disable_subsystem", watcher.is_disabled))
        if off in _SWITCHES:
            owner, key, value = _SWITCHES[off]
            stack.enter_context(owner.patch({key: value}))
        yield watcher.ran
