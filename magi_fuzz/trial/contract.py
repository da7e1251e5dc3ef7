"""The terms on which a target is judged: what its passes declare, taken together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from magi_fuzz.assumptions import EVAL_MODE, NO_GRADIENTS, Scope
from magi_fuzz.domains import domain_at
from magi_fuzz.domains.domain import Gradients
from magi_fuzz.errors import UsageError
from magi_fuzz.fields import plain_name
from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.stages import STAGES, find_stage
from magi_fuzz.stages.stage import Stage
from magi_fuzz.targets.loading import Pass


class Hooked:
    """Stands for a pass where the target is no pass, but code that torch calls at a hook of its own."""

    noun: str
    stages: tuple[str, ...]

    def stage_named(self, name: str) -> Stage:
        """One whose `rewriting` and `compiling` take the target in place of a rewrite. Raises UsageError."""
        raise NotImplementedError

    def __call__(self, graph_module: Any, *args: Any, **kwargs: Any) -> None:
        raise UsageError(f"{self.noun} is tested alone, and cannot run before or after a pass")


@dataclass(frozen=True)
class Contract:
    stage: Stage
    dtypes: tuple[str, ...]
    gradients: Gradients
    # Whether layers may be in training mode.
    training: bool
    inductor: Mapping[str, Any]
    assumed: frozenset[str]
    waived: frozenset[str]
    rtol: float
    atol: float
    ranks: int


def contract_of(passes: Sequence[Pass], stage_name: str | None, scope: Scope) -> Contract:
    """Raises UsageError if they cannot be met together."""
    targets = [each.target for each in passes]
    # With no pass, or in a domain that has no FX graphs, any stage will do.
    stage = find_stage("dynamo" if stage_name == domain_at(stage_name).stage else str(stage_name))
    for each in passes:
        stage = each.function.stage_named(stage.name) if isinstance(each.function, Hooked) else stage
    for target in targets:
        # A flag may have put another stage in place of the one that has this hook.
        stage = stage.at(target.hook) if target.hook and plain_name(target.stage or stage.name) == stage.name else stage
    stage.require_usable()
    if not stage.has_program and (needy := [each.spec for each in passes if each.needs_program]):
        having = ", ".join(name for name, other in STAGES.items() if other.has_program)
        raise UsageError(
            f"{needy[0]} takes an ExportedProgram, which stage {stage.name} lacks; these have one: {having}"
        )
    training = all(target.gradients for target in targets)
    most = Gradients.INPUTS if stage.holds_weights else Gradients.INPUTS_AND_WEIGHTS
    dtypes = tuple(name for name in DTYPES if all(name in target.dtype_names for target in targets))
    if not dtypes:
        raise UsageError(f"the passes {', '.join(each.spec for each in passes)} have no dtype in common")
    ranks = max((target.ranks for target in targets), default=1)
    assumed = scope.assumed.union(*(target.assume for target in targets))
    return Contract(
        stage,
        dtypes,
        most if stage.trains and training and ranks == 1 and NO_GRADIENTS not in assumed else Gradients.NONE,
        training and EVAL_MODE not in assumed,
        {name: value for target in targets for name, value in target.inductor.items()},
        assumed,
        scope.waived.union(stage.unobserved, *(target.waive for target in targets)),
        sum(target.rtol for target in targets),
        sum(target.atol for target in targets),
        ranks,
    )
