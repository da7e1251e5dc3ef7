"""What the parent and its workers send each other, beside the orders of the search and the reducer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from magi_fuzz.backends.registry import EAGER, backend_for
from magi_fuzz.trial.verdict import Suspect, TargetName

# The name of a method of `Service`, and its arguments.
Request = tuple[str, tuple[Any, ...]]
# As a worker's device, it hides every GPU, so that the worker can fork.
NO_DEVICE = "none"
# A worker's last words begin so when its device no longer answers.
POISONED = "The device is unusable: "
# They hold no pass that is under test, and take seconds to import.
SLOW_LIBRARIES = ("executorch.exir.dialects.edge._ops",)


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
    # The targets whose graphs never go on to a backend.
    uncompiled: tuple[TargetName, ...] = ()
    # Installed modules that loading the targets imported, and that each fresh worker would import again.
    libraries: tuple[str, ...] = ()

    def shuffles(self, target: TargetName) -> bool:
        """Whether each case gets this target's passes in an order of its own."""
        return self.random_orders and len(target.passes) > 1

    def backend_for(self, target: TargetName) -> str:
        backend = EAGER if target in self.uncompiled else self.backend
        return backend_for(target.domain.artifact, backend, self.devices[0])


@dataclass(frozen=True)
class Pending:
    """A job is still running. One that searches tells a failure at once, and one that shrinks its smallest so far."""

    best: Suspect | None = None
