"""What a search is asked for and what it answers. Plain data, which crosses between processes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from magi_fuzz.assumptions import Scope
from magi_fuzz.backends.registry import EAGER
from magi_fuzz.errors import InternalError
from magi_fuzz.program.data import Program
from magi_fuzz.targets.reached import Silence, SourceFile
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, Suspect, TargetName, Verdict


@dataclass(frozen=True)
class SearchOrder:
    target: TargetName
    device: str
    # A worker goes on with its sequence of cases for as long as this stays the same.
    seed: str
    cases: int
    seconds: float
    timeout: float
    # Stop at the first case that is worth compiling, and return it.
    for_compiler: bool = False
    shuffled: bool = False
    examples: tuple[str, ...] = ()
    scope: Scope = field(default_factory=Scope)
    # What was kept before this search began. Only its first order needs it.
    remembered: tuple[Program, ...] = ()
    # What other searches have discovered since the last order.
    offered: tuple[Program, ...] = ()
    # The compiled lane's backend, the most cases that it takes at once, and what it made of the last order's.
    backend: str = EAGER
    batch_size: int = 1
    verdicts: tuple[Verdict, ...] = ()


@dataclass(frozen=True)
class SearchResult:
    tally: Tally
    suspect: Suspect | None = None
    # Each with the verdict that it was counted under, if the pass lane has judged it.
    to_compile: tuple[tuple[Case, Verdict | None], ...] = ()
    # Given when they have changed: the files of the pass, and the programs worth keeping.
    sources: Mapping[str, SourceFile] = field(default_factory=dict)
    kept: tuple[Program, ...] = ()
    # Programs that reached something new, for other searches to try.
    discovered: tuple[Program, ...] = ()
    # Each cost one case.
    errors: tuple[InternalError, ...] = ()
    # The functions of libraries to which the pass hands its graph.
    delegates: frozenset[str] = frozenset()
    # Of the examples on which the pass did not fire.
    silences: tuple[Silence, ...] = ()
