"""What every rank relies on in the others' graphs, although no result in one process shows it."""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any

import torch
from torch.fx import map_arg

from magi_fuzz.program.snapshot import Row, Snapshot


def operands_of(row: Row) -> list[Any]:
    found: list[Any] = []
    map_arg((row.args, row.kwargs), found.append)
    return found


def is_collective(row: Row) -> bool:
    is_op = isinstance(row.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return is_op and row.target.__module__.endswith("._c10d_functional") and not row.name.startswith(("wait", "_"))


def early_use(graph: Snapshot) -> str | None:
    """How the result of a collective is used before it has arrived, if one is."""
    # For each result and each view of one, the collective that fills it.
    filled_by: dict[Any, Row] = {}
    waited: set[Any] = set()
    for row in graph.rows:
        pending = [filled_by[each] for each in operands_of(row) if each in filled_by]
        pending = [each for each in pending if each.node not in waited]
        if row.name.startswith("wait_tensor"):
            waited.update(each.node for each in pending)
        elif pending and (row.target is operator.getitem or getattr(row.target, "is_view", False)):
            filled_by[row.node] = pending[0]
        elif pending:
            how = "returned with no" if row.op == "output" else f"read by {row.name} before its"
            return f"the result of {pending[0].name} is {how} wait_tensor"
        if is_collective(row):
            filled_by[row.node] = row
    never = [row.name for row in filled_by.values() if row.node not in waited]
    return f"a call of {never[0]} is never waited for" if never else None


def unread_collectives(graph: Snapshot) -> Counter[str]:
    """Those that are there only because the other ranks take part."""
    read = {each for row in graph.rows if not row.name.startswith("wait_tensor") for each in operands_of(row)}
    read |= {each for row in graph.rows if row.node in read for each in operands_of(row)}
    return Counter(row.name for row in graph.rows if is_collective(row) and row.node not in read)


def collective_fault(before: Snapshot, after: Snapshot) -> str | None:
    wanted, got = ([row for row in graph.rows if is_collective(row)] for graph in (before, after))
    if not (wanted or got):
        return None
    if (early := early_use(after)) and not early_use(before):
        return early
    if len(got) < len(wanted) and (lost := unread_collectives(before) - unread_collectives(after)):
        return f"a call of {next(iter(lost))} was dropped, although the other ranks take part in it"
    old, new = [row.node for row in wanted], [row.node for row in got]
    # A pass that builds a new graph keeps no node, and then the arguments tell the calls apart.
    old_calls, new_calls = ([str((row.name, row.args[1:])) for row in rows] for rows in (wanted, got))
    is_shuffled = old_calls != new_calls and sorted(old_calls) == sorted(new_calls) and not set(old) & set(new)
    if is_shuffled or [node for node in old if node in new] != [node for node in new if node in old]:
        return "collectives were reordered"
    return None
