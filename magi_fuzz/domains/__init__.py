"""A domain is a sort of program: how it is saved, printed, run, validated and shrunk."""

from __future__ import annotations

from typing import Any

from magi_fuzz.domains.domain import Domain
from magi_fuzz.domains.files import Files
from magi_fuzz.domains.kernels import Kernels
from magi_fuzz.domains.tensor_programs import TensorPrograms

DOMAINS: dict[type, Domain[Any]] = {domain.holds: domain for domain in (TensorPrograms(), Files(), Kernels())}


def domain_of(program: object) -> Domain[Any]:
    return DOMAINS[type(program)]


def domain_at(stage: str | None) -> Domain[Any]:
    """That of the programs which are generated for a stage."""
    own = (domain for domain in DOMAINS.values() if domain.stage == stage)
    return next(own, None) or domain_at(None)
