"""How far cases got into the code under test. Plain data, which crosses between processes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class SourceFile:
    """A file of a pass, or of a user's backend."""

    sha256: str
    # Those that a case could reach, and those that one has.
    lines: frozenset[int]
    reached: frozenset[int]

    def __or__(self, other: SourceFile) -> SourceFile:
        return SourceFile(self.sha256, self.lines | other.lines, self.reached | other.reached)

    @property
    def unreached(self) -> frozenset[int]:
        return self.lines - self.reached


@dataclass(frozen=True)
class Reached:
    """The coverage of one case, taken in another process than the search's."""

    features: frozenset[int] = frozenset()
    sources: Mapping[str, SourceFile] = field(default_factory=dict)
    delegates: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Condition:
    file: str
    line: int
    text: str
    # Such as "is never true".
    outcome: str


@dataclass(frozen=True)
class Silence:
    """Why a pass left an example as it was."""

    example: str
    # As the pass was given them. There are none if its `accepts` turned them down.
    graphs: tuple[str, ...]
    conditions: tuple[Condition, ...]
