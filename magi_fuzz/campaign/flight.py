"""The record of what a worker is doing now. It is a file, so that it outlives the worker."""

from __future__ import annotations

import math
import os
import pickle
import struct
import time
from pathlib import Path

from magi_fuzz.trial.verdict import Case, Phase

# When the phase must end, its allowed seconds, and the phase. The pickled case follows.
_HEADER = struct.Struct("ddb")
_OUR_OWN_SECONDS = 300.0


class Flight:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT)
        self._written: Case | None = None

    def clear(self) -> None:
        os.pwrite(self._file, _HEADER.pack(math.inf, 0, Phase.OURS), 0)

    def announce(self, case: Case, phase: Phase, seconds: float) -> None:
        if phase is Phase.OURS:
            seconds = max(seconds, _OUR_OWN_SECONDS)
        if case is not self._written:
            os.pwrite(self._file, pickle.dumps(case), _HEADER.size)
            self._written = case
        # The margin lets the worker's own timer, which counts CPU time, end a loop in Python first.
        os.pwrite(self._file, _HEADER.pack(time.monotonic() + 1.25 * seconds + 1, seconds, phase), 0)

    def state(self) -> tuple[float, float, Phase]:
        deadline, seconds, phase = _HEADER.unpack(os.pread(self._file, _HEADER.size, 0))
        return deadline, seconds, Phase(phase)

    def case(self) -> Case:
        case: Case = pickle.loads(os.pread(self._file, os.fstat(self._file).st_size, _HEADER.size))
        return case

    def close(self) -> None:
        os.close(self._file)
