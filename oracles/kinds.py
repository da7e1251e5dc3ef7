"""The kinds of finding, and how they relate. It does not import torch."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    name: str
    # The kind that it counts as when failures are told apart. One wrong number can land in an output or an input.
    counts_as: str = ""
    # The kinds of an earlier value that can show as this kind later. The shrinker looks for them in a minimal program.
    caused_by: tuple[str, ...] = ()
    # It fails a run only with `--fail-on`, and any other difference in the same case is reported in its place.
    is_excused: bool = False
    # It lies in the values, and so cannot be seen unless the compiler's kernels really run.
    is_numeric: bool = False
    # It leaves no result to judge.
    is_death: bool = False
    # On a later call, it may mean that a graph's guards accept too much.
    may_be_guard: bool = True

    @property
    def family(self) -> str:
        return self.counts_as or self.name


KINDS: dict[str, Kind] = {}


def register_kind(kind: Kind) -> Kind:
    return KINDS.setdefault(kind.name, kind)


for _kind in (
    Kind("value", caused_by=("dtype", "shape", "mutation"), is_numeric=True),
    Kind("dtype"),
    Kind("shape"),
    Kind("type"),
    Kind("stride", caused_by=("shape",)),
    Kind("alias", caused_by=("dtype", "shape", "stride", "value")),
    Kind("mutation", "value", ("dtype", "shape", "value"), is_numeric=True),
    Kind("gradient", caused_by=("dtype", "shape", "value"), is_numeric=True),
    Kind(
        "signed-zero",
        caused_by=("dtype", "shape", "value", "mutation", "gradient"),
        is_excused=True,
        is_numeric=True,
        may_be_guard=False,
    ),
    Kind("invalid-graph", may_be_guard=False),
    Kind("stale-meta", caused_by=("dtype", "shape", "type")),
    Kind("guard", "value"),
    Kind("crash", caused_by=("dtype", "shape", "type", "value", "stride", "gradient"), is_death=True),
    Kind("hang", is_death=True, may_be_guard=False),
    Kind("unstable", may_be_guard=False),
):
    register_kind(_kind)


def family(kind: str) -> str:
    return KINDS[kind].family
