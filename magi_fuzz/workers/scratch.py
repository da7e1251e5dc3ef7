"""Temporary files: a folder that goes however the run ends, and compile caches of bounded size."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

_MOST_CACHED_BYTES = 256 << 20
_MEASURED_EVERY = 15.0
# If its input ends with no line, the run was killed, and the workers need a moment to follow it.
_JANITOR = 'trap "" TERM; read -r _ || sleep 1; rm -rf -- "$0"'


class Scratch:
    """Another process deletes it, so that it goes after `kill -9` too, and the run need not wait."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="magi-fuzz-"))
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._janitor.communicate(b"\n", timeout=0.3)


def bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


class Caches:
    """Compiled code that workers share.

    A live process may come back for any file that it wrote. So a folder that is full, or older than `lifetime`,
    is succeeded by an empty one, and deleted when its last worker has gone.
    """

    def __init__(self, folder: Path, lifetime: float) -> None:
        self._folder, self._lifetime, self._generation = folder, lifetime, 0
        self._users: Counter[Path] = Counter()
        self._begun = self._measured = time.monotonic()
        self._lock = threading.Lock()

    @property
    def _current(self) -> Path:
        return self._folder / str(self._generation)

    def take(self) -> Path:
        with self._lock:
            self._users[self._current] += 1
            return self._current

    def release(self, taken: Path) -> None:
        with self._lock:
            self._users[taken] -= 1
            if taken != self._current and not self._users[taken]:
                threading.Thread(target=shutil.rmtree, args=(taken, True), daemon=True).start()

    def is_spent(self, taken: Path) -> bool:
        with self._lock:
            if taken == self._current and time.monotonic() - self._measured >= _MEASURED_EVERY:
                self._measured = time.monotonic()
                if self._measured - self._begun > self._lifetime or bytes_in(taken) > _MOST_CACHED_BYTES:
                    self._generation, self._begun = self._generation + 1, self._measured
            return taken != self._current
