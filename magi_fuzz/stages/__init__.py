"""A stage is a point in a toolchain where a pass runs, and so the kind of graph that the pass is given."""

from __future__ import annotations

from magi_fuzz.errors import UsageError
from magi_fuzz.stages.aten import Aten
from magi_fuzz.stages.dynamo import Dynamo
from magi_fuzz.stages.export import CoreAten, Edge, Export, Frozen, Unlifted
from magi_fuzz.stages.inductor import INDUCTOR_STAGES
from magi_fuzz.stages.stage import Stage
from magi_fuzz.stages.symbolic import SymbolicTrace

_WITH_WEIGHTS = (SymbolicTrace(), Export(), CoreAten(), Edge(), Unlifted(), Frozen())
# A stage from outside is added here by its name.
STAGES: dict[str, Stage] = {stage.name: stage for stage in (Dynamo(), Aten(), *INDUCTOR_STAGES, *_WITH_WEIGHTS)}


def find_stage(name: str) -> Stage:
    if name not in STAGES:
        raise UsageError(f"there is no stage {name!r}; the stages are {', '.join(STAGES)}")
    return STAGES[name]
