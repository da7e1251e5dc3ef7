"""What the parent and its workers send each other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from magi_fuzz.trial.verdict import KERNEL, Suspect, TargetName


@dataclass(frozen=True)
class Plan:
    targets: tuple[TargetName, ...]
    backend: str
    devices: tuple[str, ...]
    versions: Mapping[str, str]
    random_orders: bool = False
    notes: tuple[str, ...] = ()
    # Whether a pass has sets in its code, and so may well depend on the order of hashes.
    has_sets: bool = False

    def shuffles(self, target: TargetName) -> bool:
        """Whether each case gets this target's passes in an order of its own."""
        return self.random_orders and len(target.passes) > 1

    @property
    def builds_cpp(self) -> bool:
        return self.backend == "inductor" and self.devices == ("cpu",)

    def backend_for(self, target: TargetName) -> str:
        """A kernel goes to the Triton beneath the run's backend, or stays in the pass lane if there is none."""
        if target.stage != KERNEL or self.backend in ("emulated-gpu", "triton"):
            return self.backend
        return "triton" if self.backend == "inductor" and self.devices != ("cpu",) else "eager"


@dataclass(frozen=True)
class Pending:
    """A job is still running. One that searches tells a failure at once, and one that shrinks its smallest so far."""

    best: Suspect | None = None
