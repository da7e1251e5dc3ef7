"""The patterns that Inductor has registered for its own passes."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

from torch._inductor.fx_passes import joint_graph, post_grad

from magi_fuzz.backends.parts import pattern_name

# These rewrite only the ops of frozen or quantised models.
_OUT_OF_REACH = ("mkldnn_fusion", "quantization")


@functools.cache
def inductor_patterns() -> dict[str, tuple[Any, ...]]:
    """By name. A name has a pattern for each dtype and form."""
    joint_graph.lazy_init()
    post_grad.lazy_init()
    found: defaultdict[str, dict[int, Any]] = defaultdict(dict)
    for table in (*joint_graph.pass_patterns, getattr(joint_graph, "early_patterns", None), *post_grad.pass_patterns):
        for entry in (entry for group in (table.patterns.values() if table else ()) for entry in group):
            if not getattr(getattr(entry, "handler", None), "__module__", "").endswith(_OUT_OF_REACH):
                found[pattern_name(entry)][id(entry.pattern)] = entry.pattern
    return {name: tuple(patterns.values()) for name, patterns in sorted(found.items())}
