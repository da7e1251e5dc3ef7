"""The record of what a worker is doing now. It is a file, so that it outlives the worker."""

from __future__ import annotations

import math
import mmap
import os
import pickle
import struct
import time
from pathlib import Path

from magi_fuzz.trial.verdict import Case, Phase

# When the phase must end, its allowed seconds, and the phase. The pickled case follows.
_HEADER = struct.Struct("ddb")
_OUR_OWN_SECONDS = 300.0


class Heartbeat:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT)
        if not os.fstat(self._file).st_size:
            # Written out, since on a full disk a store to a hole in a mapped file kills the process.
            os.write(self._file, bytes(_HEADER.size))
        # Mapped, since the phase changes several times in every case.
        self._header = mmap.mmap(self._file, _HEADER.size)
        self.latest: Case | None = None

    def clear(self) -> None:
        self._header[:] = _HEADER.pack(math.inf, 0, Phase.OURS)

    def announce(self, case: Case, phase: Phase, seconds: float) -> None:
        if phase is Phase.OURS:
            seconds = max(seconds, _OUR_OWN_SECONDS)
        if case is not self.latest:
            os.pwrite(self._file, pickle.dumps(case), _HEADER.size)
            self.latest = case
        # The margin lets the worker's own timer, which counts CPU time, end a loop in Python first.
        self._header[:] = _HEADER.pack(time.monotonic() + 1.25 * seconds + 1, seconds, phase)

    def state(self) -> tuple[float, float, Phase]:
        deadline, seconds, phase = _HEADER.unpack(self._header[:])
        return deadline, seconds, Phase(phase)

    def case(self) -> Case:
        case: Case = pickle.loads(os.pread(self._file, os.fstat(self._file).st_size, _HEADER.size))
        return case

    def case_if_any(self) -> Case | None:
        return self.case() if os.fstat(self._file).st_size > _HEADER.size else None

    def close(self) -> None:
        self._header.close()
        os.close(self._file)
