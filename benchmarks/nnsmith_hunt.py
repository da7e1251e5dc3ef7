"""NNSmith's programs through stock torch.compile and our oracles, for a given CPU time. It can be stopped and resumed.

python benchmarks/nnsmith_hunt.py FOLDER --minutes 60 --first-seed 0

Each failing program stays in FOLDER as a program file. `magi-fuzz check` then shrinks them and groups them by cause,
which is not counted against NNSmith's time.
"""

from __future__ import annotations

import argparse
import logging
import os
import warnings
from pathlib import Path

import torch
from nnsmith_programs import nnsmith_program

from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, TargetName


def cpu_seconds() -> float:
    """With those of g++."""
    return sum(os.times()[:4])


def hunt(folder: Path, minutes: float, first_seed: int) -> None:
    log = folder / f"from-{first_seed}.tsv"
    log.touch()
    rows = [line.split("\t") for line in log.read_text().splitlines()]
    seed, spent = first_seed + len(rows), sum(float(row[1]) for row in rows)
    while spent < 60 * minutes:
        start, word, file = cpu_seconds(), "not generated", folder / f"seed_{seed}.py"
        if file.exists():
            word = "fatal"  # it ended the last run
        elif program := nnsmith_program(seed):
            file.write_text(f"import torch\nimport torch.nn.functional as F\n\n\n{program}")
            verdict = Judge(Path.cwd()).real(Case(program, TargetName(), "inductor"))
            word = verdict.failure.kind if verdict.failure else verdict.outcome.value
            if verdict.failure is None:
                file.unlink()
        seconds = cpu_seconds() - start
        with log.open("a") as lines:
            print(seed, f"{seconds:.2f}", word, sep="\t", file=lines)
        seed, spent = seed + 1, spent + seconds
    print(f"{seed - first_seed} programs in {spent / 60:.0f} CPU-minutes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=120)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    hunt(arguments.folder, arguments.minutes, arguments.first_seed)
