"""Whether memory, disk and speed stay flat over a long run. It exits 1 if the last third is worse than the second.

python benchmarks/soak.py [--minutes 45] [--no-pass]
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.run import run
from magi_fuzz.settings import load_settings
from magi_fuzz.workers.scratch import bytes_in

# One is faulty, so that triage goes on throughout.
PASSES = ["remove-item", "reshape-remove", "examples/naive_remove_item.py:run"]
SAMPLE_EVERY, ROWS, TOLERANCE = 10.0, 9, 1.2


@dataclass(frozen=True)
class Sample:
    seconds: float
    cases: int
    compiled: int
    cpu_seconds: float
    parent_mb: float
    all_mb: float
    disk_mb: float


def sample(progress: Progress, scratch: Path) -> Sample:
    parent, cpu_seconds, memory = psutil.Process(), 0.0, 0
    for process in (parent, *parent.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            cpu_seconds += sum(process.cpu_times()[:4])  # with those of its children that have ended
            memory += process.memory_full_info().pss
    total, own = progress.total, parent.memory_info().rss
    sizes = (size / 2**20 for size in (own, memory, bytes_in(scratch)))
    return Sample(progress.seconds, total.cases, total.compiled, cpu_seconds, *sizes)


def figures(samples: list[Sample]) -> dict[str, float]:
    """Speed is by CPU time, so that other work on the machine does not count."""
    first, last = samples[0], samples[-1]
    cpu_seconds = last.cpu_seconds - first.cpu_seconds
    return {
        "cases a CPU-second": (last.cases - first.cases) / cpu_seconds,
        "compiles a CPU-minute": 60 * (last.compiled - first.compiled) / cpu_seconds,
        "parent MiB": statistics.mean(each.parent_mb for each in samples),
        "all processes, peak MiB": max(each.all_mb for each in samples),
        "disk, peak MiB": max(each.disk_mb for each in samples),
    }


def split(samples: list[Sample], count: int) -> list[list[Sample]]:
    return [samples[n * len(samples) // count : (n + 1) * len(samples) // count + 1] for n in range(count)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=45)
    parser.add_argument("--no-pass", action="store_true", help="hunt in Inductor's C++, which writes the most files")
    arguments, samples = parser.parse_args(), []
    minutes = arguments.minutes
    target = {"no-pass": True, "backend": "inductor"} if arguments.no_pass else {"pass": PASSES, "stage": "dynamo"}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as corpus:
        tempfile.tempdir = scratch

        def on_tick(progress: Progress) -> None:
            if len(samples) * SAMPLE_EVERY <= progress.seconds < 60 * minutes:
                samples.append(sample(progress, Path(scratch)))
                print(samples[-1], file=sys.stderr)

        flags = {**target, "budget": f"{minutes}m", "workers": 1, "seed": 1}
        progress = run(load_settings(flags | {"corpus": corpus, "no-cache": True}), on_tick)
    print(f"{progress.total.cases:,} cases and {len(progress.index.met)} findings in {progress.seconds:.1f} s")
    print("| Up to minute |", " | ".join(figures(samples)), "|")
    for part in split(samples, ROWS):
        print(f"| {part[-1].seconds / 60:.0f} |", " | ".join(f"{value:.0f}" for value in figures(part).values()), "|")
    _, middle, last = map(figures, split(samples, 3))
    ratios = {name: last[name] / middle[name] for name in last}
    print("The last third against the second:", {name: round(ratio, 2) for name, ratio in ratios.items()})
    worse = [1 / ratio if "CPU" in name else ratio for name, ratio in ratios.items()]
    return int(progress.error is not None or max(worse) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
