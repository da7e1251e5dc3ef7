"""How many cases a planted fault takes to find, with and without favouring the themes that make the pass fire.

python benchmarks/theme_shift.py [--seeds a b] [--most 2000]

It counts cases and not seconds, so other work on the machine does not disturb it.
"""

from __future__ import annotations

import argparse
import logging
import math
import runpy
import statistics
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import torch
from zoo_score import PARTS, index_of

from magi_fuzz.search import kernels, themes
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import TargetName

_ROOT = Path(__file__).resolve().parents[1]
_KERNELS = "tests/support/planted_kernels.py"


def cases_to_find(target: TargetName, seed: str, most: int, shifts: bool) -> int:
    """A miss counts as half as many again as were tried."""
    order, count = SearchOrder(target, "cpu", seed, {}, 40, math.inf, 10), 0
    with ExitStack() as stack:
        for module in () if shifts else (themes, kernels):
            stack.enter_context(mock.patch.object(module, "choose_among", lambda choices, _, all: choices.pick(all)))
        scheduler = Scheduler(order, _ROOT)
        while count < most:
            result = scheduler.run(order, Judge(_ROOT))
            count += result.tally.cases
            if result.suspect and not result.suspect.failure.is_excused:
                return count
    return most * 3 // 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", nargs="+", default=["a", "b"])
    parser.add_argument("--most", type=int, default=2000)
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    families = {
        "kernel": [
            TargetName((f"{_KERNELS}:{name}",), "kernel") for name in runpy.run_path(f"{_ROOT}/{_KERNELS}")["FAULTY"]
        ],
        "FX": [
            TargetName((f"benchmarks/zoo/{part.folder}/{name}.py:run",), row["stage"])
            for part in (PARTS["unaided"], PARTS["later"])
            for name, row in index_of(part).items()
        ],
    }
    for family, targets in families.items():
        for shifts in (True, False):
            counts = [cases_to_find(each, seed, arguments.most, shifts) for each in targets for seed in arguments.seeds]
            print(
                f"{family:6} {'with' if shifts else 'without':7} {len(counts)} runs: geometric mean "
                f"{statistics.geometric_mean(counts):.0f}, mean {statistics.mean(counts):.0f}, "
                f"{sum(count > arguments.most + 40 for count in counts)} missed",
                flush=True,
            )


if __name__ == "__main__":
    main()
