"""Cases a second at each stage with a light pass, and with symbolic sizes built directly or captured.

python benchmarks/stage_rates.py [--seconds 8] [STAGE ...]

One process, in CPU time. The stages take turns, so that a drift in the machine's speed falls on all. `edge` needs
ExecuTorch, as in the environment that real_passes.py makes.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import logging
import math
import os
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

os.environ.setdefault("SYMPY_CACHE_SIZE", "20000")  # as in a worker

import torch

from magi_fuzz.errors import Unavailable
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.stages import STAGES
from magi_fuzz.stages.direct.symbols import SymbolicInputs
from magi_fuzz.stages.stage import NeedsRealCapture
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import TargetName

LIGHT = f"{Path(__file__).resolve().with_name('light_pass.py')}:run"
_ROUNDS = 4


class Meter:
    def __init__(self, spec: str, stage: str, builds_symbols: bool = True) -> None:
        self._order, self._judge = (
            SearchOrder(TargetName((spec,), stage), "cpu", "rates", 10, math.inf, 10),
            Judge(Path.cwd()),
        )
        self._stage, self._builds_symbols = STAGES[stage], builds_symbols
        with self._patched():
            self._search = Scheduler(self._order, Path.cwd())
            self._search.run(replace(self._order, cases=1), self._judge)
        self.tally, self.seconds = Tally(), 0.0

    @contextlib.contextmanager
    def _patched(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if not self._builds_symbols:
                stack.enter_context(mock.patch.object(self._stage, "builds_symbols", False))
                stack.enter_context(mock.patch.object(SymbolicInputs, "__init__", side_effect=NeedsRealCapture))
            yield

    def run(self, seconds: float) -> None:
        start = time.process_time()
        with self._patched():
            while time.process_time() - start < seconds:
                self.tally += self._search.run(self._order, self._judge).tally
        self.seconds += time.process_time() - start

    @property
    def rate(self) -> float:
        """Of cases whose graph the pass was given."""
        return (self.tally.cases - self.tally.unbuilt) / self.seconds


def measure(meters: dict[str, Meter], seconds: float) -> None:
    """The first is the one that the others are held to."""
    for meter in meters.values():
        meter.run(seconds / 2)
        meter.tally, meter.seconds = Tally(), 0.0
    for _ in range(_ROUNDS):
        for meter in meters.values():
            meter.run(seconds / _ROUNDS)
    first = next(iter(meters.values()))
    for name, meter in meters.items():
        decided = f"{meter.tally.fired_share}, {meter.tally.decided / max(meter.tally.fired, 1):.0%} of them decided"
        print(f"{name:28} {meter.rate:6.1f}/s {meter.rate / first.rate:5.2f}x  {decided}", flush=True)


def _is_usable(stage: str) -> bool:
    try:
        STAGES[stage].require_usable()
    except Unavailable:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stages", nargs="*", help="by default all, and `symbols`")
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    torch._inductor.config.compile_threads = 1
    names = options.stages or [*filter(_is_usable, STAGES), "symbols"]
    meters = {name: Meter(LIGHT, name) for name in dict.fromkeys(["aten", *names]) if name in STAGES}
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    if len(meters) > 1:
        measure(meters, options.seconds)
    for stage in ("dynamo", "aten") if "symbols" in names else ():
        ways = {"captured": False, "direct": True}
        meters = {f"symbols at {stage}, {way}": Meter("defer-size-check", stage, on) for way, on in ways.items()}
        measure(meters, 2 * options.seconds)


if __name__ == "__main__":
    main()
