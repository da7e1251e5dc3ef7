"""Describes a rewrite in terms that hold however the program was spelled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import torch

from magi_fuzz.generators.table import ROW_OF
from magi_fuzz.program.snapshot import Row, Snapshot
from magi_fuzz.trial.verdict import Change

# They come with the spelling or with every constructor, and say nothing about which rule fired.
_PLUMBING_KEYWORDS = frozenset({"device", "dim", "dtype", "layout", "memory_format", "pin_memory"})


def op_name(spelled: str) -> str:
    """`div` for `div`, `div_`, `truediv` and `itruediv`."""
    name = spelled.strip("_")
    row = ROW_OF.get(f"operator.{name}") or ROW_OF.get(f"operator.{name}_")
    return row.name if row else name


def _calls(graphs: Sequence[Snapshot]) -> list[Row]:
    def unpacks(row: Row, meta_key: str) -> bool:
        return row.name == "getitem" and not isinstance(getattr(row.args[0], "meta", {}).get(meta_key), torch.Tensor)

    return [row for graph in graphs for row in graph.calls() if not unpacks(row, graph.meta_key)]


def describe_change(before: Sequence[Snapshot], after: Sequence[Snapshot], lines: Iterable[tuple[str, int]]) -> Change:
    sides = _calls(before), _calls(after)
    old_ops, new_ops = (Counter(op_name(row.name) for row in rows) for rows in sides)
    old_keywords, new_keywords = (Counter(key for row in rows for key in row.kwargs) for rows in sides)
    return Change(
        frozenset(lines),
        frozenset(old_ops),
        frozenset(new_ops),
        frozenset(new_ops - old_ops),
        frozenset(old_keywords - new_keywords) - _PLUMBING_KEYWORDS,
    )
