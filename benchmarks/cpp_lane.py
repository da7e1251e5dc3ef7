"""The C++ lane beside a stock torch.compile loop, on the same programs and one core each.

python benchmarks/cpp_lane.py --programs 200

They take turns by batches. The loop only compiles and runs; the lane also runs eager and judges the results.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from campaigns import hunted_cases

from magi_fuzz.oracles.observation import observe
from magi_fuzz.program.tensors import materialise
from magi_fuzz.stages.pipeline import compile_function
from magi_fuzz.trial.verdict import Case
from magi_fuzz.workers.local import LocalHost

_BATCH, _WARM_UP = 40, 10


def stock_loop(cases: list[Case]) -> None:
    torch.set_num_threads(1)
    for case in cases:
        torch._dynamo.reset()
        compiled = compile_function(case.program.function(), "inductor", case.program.dynamic or None)
        with contextlib.suppress(Exception):
            for call in case.program.calls:
                observe(compiled, materialise(call))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--seed", default="1")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    cases = [replace(case, torch_config={}) for case in hunted_cases(_WARM_UP + arguments.programs, arguments.seed)]
    seconds, outcomes = Counter(), Counter()
    with tempfile.TemporaryDirectory() as caches, LocalHost(Path.cwd()) as host, host.worker("inductor") as lane:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(caches, "stock"))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as stock:
            stock.submit(stock_loop, cases[:_WARM_UP]).result()
            lane.jobs().screen(cases[:_WARM_UP], 10)
            for first in range(_WARM_UP, len(cases), _BATCH):
                batch, start = cases[first : first + _BATCH], time.perf_counter()
                outcomes.update(verdict.outcome.value for verdict in lane.jobs().screen(batch, 10))
                middle = time.perf_counter()
                stock.submit(stock_loop, batch).result()
                seconds.update(lane=middle - start, stock=time.perf_counter() - middle)
    for side, total in seconds.items():
        print(f"{side}: {total / arguments.programs:.2f} s a program")
    print(f"The lane is {seconds['stock'] / seconds['lane']:.1f} times as fast. Its verdicts: {dict(outcomes)}")


if __name__ == "__main__":
    main()
