"""The kinds of finding, and how they relate. It does not import torch."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from magi_fuzz.fields import one_of

Compare = Callable[[Any, Any], str | None]
# So a saved case's kind can be told from a misspelling without importing the file that registers it.
_FROM_OUTSIDE = re.compile(r"custom(-[a-z0-9]+)+")
# The gravest first.
GROUPS = ("value", "dtype", "crash", "layout")


@dataclass(frozen=True)
class Kind:
    name: str
    # Given the expected and the actual value of each tensor output, it says what is wrong, as in "has offset 1".
    # Built-in kinds name theirs in `comparisons`, which needs torch. Values also go through its `value_change`.
    compare: Compare | str = ""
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
    # It shows only on a program that eager rejects.
    needs_error: bool = False
    # One of GROUPS.
    group: str = "value"

    @cached_property
    def comparison(self) -> Compare:
        compare = self.compare
        return compare if callable(compare) else pkgutil.resolve_name(f"magi_fuzz.oracles.comparisons:{compare}")


class _Kinds(dict[str, Kind]):
    def __missing__(self, name: str) -> Kind:
        """The coordinator never imports a user's file, and needs only the name of a kind that one registers."""
        return Kind(checked_kind(name, "the kind"))


_BUILT_IN = (
    Kind("value", caused_by=("dtype", "shape", "mutation"), is_numeric=True),
    Kind("dtype", "dtype_change", group="dtype"),
    Kind("shape", "shape_change"),
    Kind("type", "type_change", group="dtype"),
    Kind("stride", "stride_change", caused_by=("shape",), group="layout"),
    Kind("alias", caused_by=("dtype", "shape", "stride", "value"), group="layout"),
    Kind("mutation", "input_change", "value", ("dtype", "shape", "value"), is_numeric=True),
    Kind("gradient", "gradient_change", caused_by=("dtype", "shape", "value"), is_numeric=True),
    Kind(
        "signed-zero",
        "zero_sign_change",
        caused_by=("dtype", "shape", "value", "mutation", "gradient"),
        is_excused=True,
        is_numeric=True,
        may_be_guard=False,
    ),
    Kind("missing-error", is_excused=True, is_numeric=True, may_be_guard=False, needs_error=True, group="crash"),
    Kind("invalid-graph", may_be_guard=False, group="crash"),
    Kind("stale-meta", caused_by=("dtype", "shape", "type"), group="layout"),
    Kind("guard", counts_as="value"),
    Kind("crash", caused_by=("dtype", "shape", "type", "value", "stride", "gradient"), is_death=True, group="crash"),
    Kind("hang", is_death=True, may_be_guard=False, group="crash"),
    Kind("unstable", may_be_guard=False, group="crash"),
)
KINDS = _Kinds({kind.name: kind for kind in _BUILT_IN})


def register_kind(kind: Kind) -> None:
    """For a kind from outside the package."""
    if not _FROM_OUTSIDE.fullmatch(kind.name):
        raise ValueError(f"the name of a kind is in lower case and starts with custom-, unlike {kind.name!r}")
    if not getattr(kind.compare, "__qualname__", "").isidentifier():
        raise ValueError(f"scripts copy the comparison of {kind.name}, so it must be a function at the top of a file")
    if kind.counts_as or kind.is_excused or kind.is_death or kind.needs_error:
        raise ValueError("only a built-in kind may set counts_as, is_excused, is_death or needs_error")
    KINDS[kind.name] = kind


def checked_kind(name: Any, where: str) -> str:
    """One from outside need not be registered in this process."""
    return name if isinstance(name, str) and _FROM_OUTSIDE.fullmatch(name) else one_of(name, KINDS, where)


def family(kind: str) -> str:
    return KINDS[kind].counts_as or kind


def shows_alike(kind: str, other: str) -> bool:
    """Whether one fault shows as either, as the shapes and values have it. A wrong shape may crash the next op."""
    groups = {KINDS[kind].group, KINDS[other].group}
    return len(groups) == 1 or groups == {"value", "crash"}
