"""A subject is the sort of thing that is under test."""

from __future__ import annotations

from magi_fuzz.targets.loading import ADAPTERS
from magi_fuzz.trial.subjects.compiler import TorchCompile
from magi_fuzz.trial.subjects.fx_passes import FxPasses
from magi_fuzz.trial.subjects.kernels import KernelPasses, Triton
from magi_fuzz.trial.subjects.partitioners import Partitioners
from magi_fuzz.trial.subjects.ranks import RankedPasses
from magi_fuzz.trial.subjects.subject import Subject
from magi_fuzz.trial.subjects.tables import Tables

# The first that recognises a target takes it.
SUBJECTS: list[type[Subject]] = [Triton, KernelPasses, TorchCompile, RankedPasses, FxPasses]


def register_subject(subject: type[Subject]) -> type[Subject]:
    SUBJECTS.insert(0, subject)
    ADAPTERS.insert(0, subject.as_target)
    return subject


register_subject(Tables)
register_subject(Partitioners)
