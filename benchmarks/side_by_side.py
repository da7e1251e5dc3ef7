"""The emulated GPU beside stock Inductor, on the same programs: their speed, and where their verdicts differ.

python benchmarks/side_by_side.py                 against Inductor's C++
python benchmarks/side_by_side.py --device cuda   against a real GPU; exits 1 if emulation invented a fault
"""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from campaigns import hunted_cases

from magi_fuzz.backends.precision import settings_for
from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.trial.verdict import Case, TargetName, Verdict
from magi_fuzz.workers.local import LocalHost
from magi_fuzz.workers.worker import Worker

_WARM_UP = 5
# Verdicts that say nothing against either side. Eager itself gives other zero signs from one device to the next,
# and hardware lets most out-of-bounds loads go unnoticed.
_INCONCLUSIVE = {"undecided", "refused", "invalid", "signed-zero", "out-of-bounds load"}


@dataclass
class Side:
    backend: str
    device: str
    worker: Worker
    seconds: float = 0.0
    words: Counter[str] = field(default_factory=Counter)

    def judge(self, program: Program) -> Verdict:
        return self.worker.judge(Case(program, TargetName(), self.backend, self.device, settings_for(self.device)), 10)

    def measure(self, program: Program) -> str:
        start = time.perf_counter()
        verdict = self.judge(program)
        self.seconds += time.perf_counter() - start
        word = verdict.failure.kind if verdict.failure else verdict.outcome.value
        if verdict.failure and "out-of-bounds load" in verdict.failure.difference.title:
            word = "out-of-bounds load"
        self.words[word] += 1
        return word


def compare(emulated: Side, stock: Side, count: int, seed: str) -> int:
    """Gives the number of programs that fail under emulation alone."""
    sample, invented = [case.program for case in hunted_cases(_WARM_UP + count, seed, emulated.backend)], 0
    stock.worker.jobs().devices(stock.device)
    for program in sample[:_WARM_UP]:
        emulated.judge(program)
        stock.judge(program)
    # Taking turns spreads any drift in the machine's speed over both.
    for program in sample[_WARM_UP:]:
        ours, theirs = emulated.measure(program), stock.measure(program)
        if ours != theirs and not {ours, theirs} & _INCONCLUSIVE:
            invented += theirs == "passed"
            print(f"# emulated: {ours}; {stock.backend} on {stock.device}: {theirs}\n{program}", flush=True)
    for side in (emulated, stock):
        print(f"{side.backend} on {side.device}: {side.seconds / count:.2f} s a program, {dict(side.words)}")
    print(f"{count} programs: emulation is {stock.seconds / emulated.seconds:.1f}x as fast; {invented} fail only there")
    return invented


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--programs", type=int, default=100)
    parser.add_argument("--seed", default="1")
    arguments = parser.parse_args()
    with (
        LocalHost(Path.cwd()) as host,
        host.worker("emulated-gpu") as first,
        host.worker("inductor") as second,
    ):
        sides = Side("emulated-gpu", "cpu", first), Side("inductor", arguments.device, second)
        try:
            invented = compare(*sides, arguments.programs, arguments.seed)
        except UsageError as error:
            parser.error(str(error))
    if any(side.words["passed"] < arguments.programs / 2 for side in sides):
        print("Fewer than half of the programs pass on one side, so the comparison says nothing.")
        return 1
    # C++ and Triton code have different faults, so only a GPU can convict the emulator.
    return int(invented > 0 and arguments.device != "cpu")


if __name__ == "__main__":
    sys.exit(main())
