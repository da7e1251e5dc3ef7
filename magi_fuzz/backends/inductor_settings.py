"""The settings of Inductor that a case can hold. None of them may change what a program means."""

from __future__ import annotations

import contextlib
import operator
import secrets
from collections.abc import Iterator, Mapping

import torch._functorch.config
import torch.compiler.config
from torch._inductor import config

from magi_fuzz.errors import Unavailable

INDUCTOR_PREFIX = "torch._inductor.config."

# Saved cases name these, so none is ever removed.
VALUES: dict[str, tuple[bool | int, ...]] = {
    "aggressive_fusion": (True,),
    "allow_buffer_reuse": (False,),
    "comprehensive_padding": (False,),
    "constant_and_index_propagation": (False,),
    "cpp.dynamic_threads": (True,),
    "cpp.enable_loop_tail_vec": (False,),
    "cpp.enable_tiling_heuristics": (False,),
    "cpp.fallback_scatter_reduce_sum": (False,),
    "cpp.simdlen": (1,),
    "dce": (True,),
    "emulate_precision_casts": (True,),
    "force_layout_optimization": (True,),
    "force_pointwise_cat": (True,),
    "inplace_buffers": (False,),
    "joint_graph_constant_folding": (False,),
    "loop_ordering_after_fusion": (True, False),
    "max_fusion_size": (1, 4),
    "memory_planning": (True,),
    "pattern_matcher": (False,),
    "realize_opcount_threshold": (1,),
    "realize_reads_threshold": (1,),
    "reorder_for_locality": (False,),
    "reorder_for_peak_memory": (False,),
    "split_reductions": (False,),
    "unroll_reductions_threshold": (1, 32),
}


def _exists(name: str) -> bool:
    try:
        operator.attrgetter(name)(config)
    except AttributeError:
        return False
    return True


def variations(is_cpp: bool) -> list[tuple[str, bool | int]]:
    """Each setting that this torch has, by its name in a case, with each value."""
    usable = [name for name in VALUES if _exists(name) and (is_cpp or not name.startswith("cpp."))]
    return [(INDUCTOR_PREFIX + name, value) for name in usable for value in VALUES[name]]


def for_inductor(settings: Mapping[str, bool | int]) -> dict[str, bool | int]:
    """Those of a case's settings that are Inductor's, by their names in its config."""
    own = {name.removeprefix(INDUCTOR_PREFIX): value for name, value in settings.items() if is_known(name)}
    if missing := [name for name in own if not _exists(name)]:
        raise Unavailable(f"this torch has no setting {INDUCTOR_PREFIX}{missing[0]}")
    return own


def is_known(name: str) -> bool:
    return name.startswith(INDUCTOR_PREFIX) and name.removeprefix(INDUCTOR_PREFIX) in VALUES


@contextlib.contextmanager
def graph_caches(on: bool) -> Iterator[None]:
    """When on, they are as a user has them, but start empty. A later call can get the wrong graph from one."""
    if on:
        with torch.compiler.config.patch(cache_key_tag=secrets.token_hex(8)):  # type: ignore[attr-defined]
            yield
    else:
        with config.patch(fx_graph_cache=False), torch._functorch.config.patch(enable_autograd_cache=False):
            yield
