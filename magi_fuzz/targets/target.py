"""What a user can tell about a pass. It does not import torch."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from magi_fuzz.assumptions import ASSUMPTIONS, names_in
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPES, checked_names, dtype_name

if TYPE_CHECKING:
    import torch

Example = str | os.PathLike[str] | Program | tuple[Callable[..., Any], Sequence[Any] | Mapping[str, Any]]

# A repro script starts a process for each.
_MOST_RANKS = 16


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)


@dataclass(frozen=True, eq=False)
class Target:
    """A pass, with what it needs in order to run and what it promises."""

    # The pass: a function, a class, an instance or a PatternMatcherPass.
    run: Any = None
    _: KW_ONLY
    # In place of `run`: makes the pass. If it takes the ExportedProgram, it is called for each graph.
    factory: Callable[..., Any] | None = None
    stage: str | None = None
    # At Inductor's stages, the name of another hook than the usual one, such as `post_grad_custom_pre_pass`.
    hook: str | None = None
    # What the pass is called with, where its signature does not say.
    takes: Literal["graph", "module", "program"] | None = None
    # Given to each call, after the graph.
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    # Entered around the construction of the pass, and around each call. It may take the `compile_range`.
    context: Callable[..., AbstractContextManager[Any]] = nullcontext
    # Settings of `torch._inductor.config`.
    inductor: Mapping[str, Any] = field(default_factory=dict)
    # Passes that make the graph which this one expects, and passes that finish its work.
    before: Sequence[Any] = ()
    after: Sequence[Any] = ()
    # Program files, Programs, or pairs of a function or module and its inputs, to start from and vary.
    examples: Sequence[Example] = ()
    # Ops from `torch.library` that generated programs call.
    custom_ops: Sequence[Any] = ()
    # For each such op, a function in plain torch that takes the same arguments and means the same.
    references: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    # With more than one, programs hold functional collectives, and run on so many ranks.
    ranks: int = 1
    dtypes: Collection[torch.dtype] | None = None
    # Without them, every layer is also in eval mode.
    gradients: bool = True
    # Given the GraphModule, it says whether the graph is within the pass's contract.
    accepts: Callable[[Any], bool] | None = None
    # An error that is allowed beyond what rounding explains.
    rtol: float = 0.0
    atol: float = 0.0
    # What the pass takes for granted, such as "finite-values". No program breaks these.
    assume: Collection[str] = ()
    # Kinds of finding that are no fault in this pass.
    waive: Collection[str] = ()
    idempotent: bool = False
    # Whether guards that the pass adds on symbolic sizes are thrown away.
    drops_guards: bool = False

    def __post_init__(self) -> None:
        for name in ("args", "before", "after", "examples", "custom_ops"):
            object.__setattr__(self, name, _listed(getattr(self, name)))
        for name, noun, known in (("waive", "kinds", KINDS), ("assume", "assumptions", ASSUMPTIONS)):
            object.__setattr__(self, name, given := frozenset(names_in(map(str, _listed(getattr(self, name))))))
            if unknown := sorted(given - set(known)):
                raise ValueError(f"{name} names {unknown[0]!r}, but the {noun} are {', '.join(known)}")
        if (self.run is None) == (self.factory is None):
            raise ValueError("a Target needs either the pass or a factory that makes it")
        if self.takes not in (None, "graph", "module", "program"):
            raise ValueError(f"takes is {self.takes!r}, but must be 'graph', 'module' or 'program'")
        checked_names(self.dtype_names)
        if isinstance(self.context, AbstractContextManager) or not callable(self.context):
            raise ValueError("context is entered many times, so give a function that makes one: lambda: my_context()")
        if not isinstance(self.references, Mapping) or not all(map(callable, self.references.values())):
            raise ValueError("references is a dict from each op to a function, as in {torch.ops.mylib.my_op: my_op}")
        if type(self.ranks) is not int or not 1 <= self.ranks <= _MOST_RANKS:
            raise ValueError(f"ranks is {self.ranks!r}, but must be a whole number from 1 to {_MOST_RANKS}")
        if min(self.rtol, self.atol) < 0:
            raise ValueError("rtol and atol must not be negative")

    @property
    def dtype_names(self) -> tuple[str, ...]:
        return tuple(DTYPES if self.dtypes is None else sorted(map(dtype_name, _listed(self.dtypes))))
