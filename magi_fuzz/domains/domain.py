"""What every domain provides. The parent process imports this, so whatever needs torch is imported on first use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from magi_fuzz.assumptions import CallRanks
from magi_fuzz.domains.factors import Factor, Valuation

P = TypeVar("P")
Function = Callable[..., Any]
Reduction = Callable[[Any], Iterator[Any]]

_LONGEST_INPUT_LINE = 240


class Gradients(IntEnum):
    """What may require one."""

    NONE = 0
    INPUTS = 1
    INPUTS_AND_WEIGHTS = 2


@dataclass(frozen=True)
class Rules:
    """How programs are shrunk. Reductions are in the order in which they are tried."""

    # These are enough to recognise a pass's fault that has been seen before, and these a compiler's.
    structure: Sequence[Reduction] = ()
    essentials: Sequence[Reduction] = ()
    everything: Sequence[Reduction] = ()
    # These leave the rewritten ops as they are, so what they bring to light comes from the same rewrite.
    exposing: Sequence[Reduction] = ()
    complexity: Callable[[Any], tuple[float, ...]] = lambda program: ()
    is_valid: Callable[[Any], bool] = lambda program: True
    renamed: Callable[[Any], Any] = lambda program: program
    # Whether a program has no dtype beyond the given ones, and those of the program that it was made from.
    keeps_to: Callable[[Any, Collection[str], Any], bool] = lambda program, dtypes, origin: True
    # Which of the given assumptions a valid program breaks, and the ranks with which it calls custom ops.
    breaks: Callable[[Any, CallRanks, Collection[str]], frozenset[str]] = lambda program, ranks, among: frozenset()
    call_ranks: Callable[[Any], CallRanks] = lambda program: frozenset()
    # For explaining a fault: what can be varied, and the same program on other values.
    factors: Callable[[Any], Iterable[Factor]] = lambda program: ()
    revalued: Callable[[Any], Iterable[Valuation]] = lambda program: ()
    # Programs that differ only in their values, as one that is rewritten once, if there can be such a one.
    together: Callable[[Sequence[Any]], Any] = lambda programs: None
    # In place of `is_valid`, for a fault that shows only on a program that eager rejects.
    is_rejected: Callable[[Any], bool] = lambda program: True


class Runnable(Protocol):
    """A program as a Python function, for eager and for torch.compile."""

    parameters: tuple[str, ...]
    call_count: int
    dynamic: bool
    has_gradients: bool
    # The positions of a module's own tensors among the arguments.
    state: Sequence[int]
    # What each call seeds torch with, if it may draw random numbers.
    seed: int

    def arguments(self, call: int) -> list[Any]:
        """Fresh ones."""

    def through(self, wrap: Callable[[Function], Function]) -> Function:
        """As a function of `arguments`, with `wrap` around the code that a compiler should see."""

    def eager(self, *arguments: Any) -> Any: ...


class Domain(ABC, Generic[P]):
    holds: type[P]
    # The key under which a saved case holds its program.
    key: str
    # Its part of a repro script, in corpus/templates or by absolute path.
    template: str
    # What a backend compiles its programs from, and what users call that compiler.
    artifact, compiler = "graphs", "torch.compile"
    # Its own stage, if its programs are not FX graphs.
    stage: str | None = None
    # Whether a case holds all of the program. If not, it is the user's code.
    is_self_contained = True
    # Whether `features` of a large program include those of the minimal one that it would shrink to.
    has_general_features = False

    @abstractmethod
    def encode(self, program: P, /) -> Any: ...

    @abstractmethod
    def decode(self, value: Any) -> P:
        """Raises UsageError."""

    @abstractmethod
    def lines(self, program: P, device: str) -> list[str]:
        """With its inputs, for people."""

    @abstractmethod
    def op_names(self, program: P) -> frozenset[str]: ...

    def format(self, program: P) -> int:
        """The oldest version of the corpus that can hold it."""
        return 1

    def size(self, program: P) -> int | None:
        return None

    def extents(self, program: P) -> Iterable[tuple[int, int, str]]:
        """For a saved case, what could exhaust the machine: how many it has, the limit, and of what."""
        return ()

    def function_text(self, program: P) -> str:
        """Python that can be drawn as a graph."""
        return ""

    def inputs_in_order(self, program: P) -> tuple[Sequence[str], Sequence[str]]:
        """The names of its tensor arguments, as they are given and as they are first used, if those are known."""
        return (), ()

    def graph_caption(self, program: P, number: int) -> str:
        """For one of the graphs that a pass was given."""
        return "Graph"

    def features(self, program: P, settings: Collection[str]) -> frozenset[str]:
        """What tells one fault of the compiler from another, if no part of the compiler does."""
        return self.op_names(program)

    def mutates(self, program: P) -> bool:
        return False

    def is_training(self, program: P) -> bool:
        """Whether it is known to hold a layer in training mode."""
        return False

    def has_custom_ops(self, program: P) -> bool:
        return False

    def is_called_again(self, program: P) -> bool:
        """Whether the compiled program may get a second call."""
        return False

    def may_draw(self, program: P) -> bool:
        """Random numbers."""
        return False

    def inductor_config(self, program: P) -> Mapping[str, Any]:
        """Inductor draws other random numbers than eager unless it is told not to."""
        return {"fallback_random": True} if self.may_draw(program) else {}

    def may_break_graph(self, program: P) -> bool:
        return False

    def must_compile(self, program: P) -> bool:
        """Whether it is a fault if torch.compile refuses it."""
        return False

    def has_symbols(self, program: P) -> bool:
        """Whether it is known to have symbolic sizes."""
        return False

    def is_straight_line(self, program: P) -> bool:
        """Whether it is certain to have no control flow."""
        return False

    def up_to_call(self, program: P, call: int) -> P:
        return program

    def only_call(self, program: P, call: int) -> P | None:
        """None if its graph has no symbolic sizes, and so no guard to doubt."""
        return None

    def with_gradients(self, program: P, gradients: Gradients) -> P:
        """With none beyond these."""
        return program

    @property
    def rules(self) -> Rules:
        return Rules()

    def load(self, program: P, root: Path) -> None:
        """Makes sure of all that the program names. Raises UsageError."""

    def runnable(self, program: P, device: str, root: Path, gradients: Gradients) -> Runnable:
        raise NotImplementedError(f"a {self.key} is not run by torch")

    def check_defined(self, program: P, run: Callable[[], Sequence[Any]]) -> None:
        """Raises UndefinedBehaviour, or whatever eager does. `run` gives the outputs of an eager run."""


# Inputs are made at up to eight bytes an element, whatever their dtype, so this is 1 GiB.
MOST_ELEMENTS = 1 << 27


def shortened(lines: Iterable[str]) -> list[str]:
    return [line if len(line) <= _LONGEST_INPUT_LINE else f"{line[:150]} ... {line[-80:]}" for line in lines]
