"""Where a run's workers come from."""

from __future__ import annotations

from abc import abstractmethod

from magi_fuzz.settings import Settings
from magi_fuzz.workers.fork_server import start_server
from magi_fuzz.workers.local import LocalHost
from magi_fuzz.workers.worker import Closing, Host


class Fleet(Closing):
    @abstractmethod
    def newcomers(self, notes: list[str]) -> list[Host]:
        """The hosts that have come since the last call. What the user should know is added to `notes`."""


class OneMachine(Fleet):
    def __init__(self, settings: Settings) -> None:
        self._host = LocalHost(settings.root, settings.memory)
        self._unseen: list[Host] = [self._host]
        # Each slot has a hash seed of its own, and their servers can load side by side.
        for hash_seed in range(1 if settings.file else len(self._host.seats(("cpu",), settings.workers))):
            start_server(hash_seed)

    def newcomers(self, notes: list[str]) -> list[Host]:
        hosts, self._unseen = self._unseen, []
        return hosts

    def close(self) -> None:
        self._host.close()
