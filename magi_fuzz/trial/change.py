"""Describes a rewrite: in terms that hold however the program was spelled, and as a line for people."""

from __future__ import annotations

import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from magi_fuzz.generators.table import ROW_OF
from magi_fuzz.program.snapshot import Row, Snapshot
from magi_fuzz.program.steps import leaves
from magi_fuzz.trial.verdict import Change

# They come with the spelling or with every constructor, and say nothing about which rule fired.
_PLUMBING_KEYWORDS = frozenset({"device", "dim", "dtype", "layout", "memory_format", "pin_memory"})
_UNSHOWN_KEYWORDS = frozenset({"device", "layout", "pin_memory"})
_LONGEST, _MOST_CALLS = 160, 40
# Of a program's tensor arguments: as they are given, and as they are first used.
Names = tuple[Sequence[str], Sequence[str]]


def op_name(spelled: str) -> str:
    """`div` for `div`, `div_`, `truediv` and `itruediv`."""
    name = spelled.strip("_")
    row = ROW_OF.get(f"operator.{name}") or ROW_OF.get(f"operator.{name}_")
    return row.name if row else name


def _calls(graphs: Sequence[Snapshot]) -> list[Row]:
    def unpacks(row: Row, meta_key: str) -> bool:
        return row.name == "getitem" and not isinstance(getattr(row.args[0], "meta", {}).get(meta_key), torch.Tensor)

    return [row for graph in graphs for row in graph.calls() if not unpacks(row, graph.meta_key)]


def with_ops(change: Change, before: Sequence[Snapshot], after: Sequence[Snapshot]) -> Change:
    sides = _calls(before), _calls(after)
    old_ops, new_ops = (Counter(op_name(row.name) for row in rows) for rows in sides)
    old_keywords, new_keywords = (Counter(key for row in rows for key in row.kwargs) for rows in sides)
    return replace(
        change,
        before=frozenset(old_ops),
        after=frozenset(new_ops),
        added=frozenset(new_ops - old_ops),
        lost_keywords=frozenset(old_keywords - new_keywords) - _PLUMBING_KEYWORDS,
    )


class _Term(NamedTuple):
    """A value as an expression. The text of a call or a list is its `head` with the texts of its `parts`."""

    text: str
    head: str = ""
    parts: tuple[_Term, ...] = ()
    is_computed: bool = False


def _compound(head: str, parts: Sequence[_Term], keywords: Sequence[str] = ()) -> _Term:
    labels = [""] * (len(parts) - len(keywords)) + [f"{key}=" for key in keywords]
    inside = ", ".join(label + part.text for label, part in zip(labels, parts, strict=True))
    # Texts could double in length with each step, so long ones are told apart by a checksum.
    inside = inside if len(inside) <= _LONGEST else f"{inside[:_LONGEST]}\0{zlib.crc32(inside.encode())}\0"
    return _Term(f"{head}({inside})" if head else f"[{inside}]", f"{head}{labels}", tuple(parts), bool(head))


def _input_names(graph: Snapshot, names: Names) -> dict[str, str]:
    """The program's own, as far as the placeholders' names show them."""
    given, used = names
    inputs = {row.node.name: row.recorded for row in graph.rows if row.op == "placeholder"}
    numbered = [name for name in inputs if re.fullmatch(r"arg\d+_1|primals_\d+", name)]
    tensors = [name for name in numbered if isinstance(inputs[name], torch.Tensor)]
    exported = {f"inputs_{at}": name for at, name in enumerate(given)}
    found = {name: exported.get(name) or re.sub(r"^l_(\w+)_$", r"\1", name) for name in inputs}
    return found | (dict(zip(tensors, used, strict=True)) if len(tensors) == len(used) else {})


def _terms(graph: Snapshot, names: Mapping[str, str]) -> tuple[list[_Term], list[_Term]]:
    """Its outputs, and all of its calls."""
    known: dict[Node, _Term] = {}

    def term(value: Any) -> _Term:
        if isinstance(value, Node):
            return known.get(value) or _Term(names.get(value.name, value.name), is_computed=True)
        if isinstance(value, list | tuple):
            return _compound("", list(map(term, value)))
        return _Term("end" if type(value) is int and value == sys.maxsize else repr(value))

    outputs, calls = [], []
    for row in graph.rows:
        if row.op == "output":
            outputs = list(map(term, leaves(row.args)))
        elif row.op == "get_attr":
            known[row.node] = _Term(f"self.{row.node.target}", is_computed=True)
        elif row.op != "placeholder":
            keywords = {key: each for key, each in row.kwargs.items() if key not in _UNSHOWN_KEYWORDS}
            head = f"self.{row.node.target}" if type(row.target) is Snapshot else row.name.rpartition("::")[2]
            known[row.node] = _compound(head, list(map(term, (*row.args, *keywords.values()))), list(keywords))
            calls.append(known[row.node])
    return outputs, calls


def _differing(old: _Term, new: _Term) -> tuple[_Term, _Term]:
    """Without the calls around the rewrite."""
    pairs = {(a.text, b.text): (a, b) for a, b in zip(old.parts, new.parts, strict=False) if a.text != b.text}
    if old.head == new.head and len(pairs) == 1 and (pair := pairs.popitem()[1])[0].is_computed and pair[1].is_computed:
        return _differing(*pair)
    return old, new


def _outermost(calls: Iterable[_Term]) -> list[str]:
    texts = list(dict.fromkeys(call.text for call in calls))
    return [text for text in texts if not any(text in other for other in texts if other != text)]


def _shown(texts: Iterable[str]) -> str:
    text = "; ".join(texts) or "nothing"
    return text if len(text) <= _LONGEST and "\0" not in text else f"{text.partition(chr(0))[0][:_LONGEST]}..."


def describe_graph(graph: Snapshot, names: Names) -> str:
    return _shown(_outermost(_terms(graph, _input_names(graph, names))[1][-_MOST_CALLS:]))


def _describe_rewrite(before: Snapshot, after: Snapshot, names: Names) -> str:
    (old_outputs, old_calls), (new_outputs, new_calls) = (
        _terms(each, _input_names(before, names)) for each in (before, after)
    )
    pairs = [_differing(*pair) for pair in zip(old_outputs, new_outputs, strict=False) if pair[0].text != pair[1].text]
    old, new = ([pair[side] for pair in pairs] for side in (0, 1))
    if not pairs:  # what went or came is not returned, or is one of two calls that are alike
        counts = [Counter(call.text for call in calls) for calls in (old_calls, new_calls)]
        old = [call for call in old_calls if counts[0][call.text] > counts[1][call.text]]
        new = [call for call in new_calls if counts[1][call.text] > counts[0][call.text]]
        if old and not new and all(counts[1][call.text] for call in old):
            return f"{_shown(_outermost(old[-_MOST_CALLS:]))}, twice  ->  once"
        new = new or [part for call in old for part in call.parts if counts[1][part.text]]
    if not (old or new):
        return f"{describe_graph(before, names)}  ->  the same calls, with other weights, metadata or order"
    return "  ->  ".join(_shown(_outermost(side[-_MOST_CALLS:])) for side in (old, new))


def describe_rewrites(graphs: Sequence[tuple[Snapshot, Snapshot]], names: Names) -> str:
    """sub(x, 1.0, alpha=2)  ->  add(x, -1.0)"""
    return "; and ".join(dict.fromkeys(_describe_rewrite(before, after, names) for before, after in graphs[:2]))
