"""How many faulty passes are caught, how soon and how briefly, and what each mechanism of the search adds.

python benchmarks/zoo_score.py [PART ...] [--seconds 60] [--results zoo-results.jsonl] [--only NAME,NAME] [--jobs 1]

Each run has one worker, the pass lane alone and no cache. Results are appended as they come, and a run that is already
in the file is not repeated, so the benchmark can be stopped and resumed.
"""

from __future__ import annotations

import argparse
import csv
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from campaigns import campaign, start_up_seconds

_HERE = Path(__file__).resolve().parent
_ZOO = _HERE / "zoo"
_SOON = 15
_LEFT_OUT = ("dictionary", "coverage", "variation", "sweeps", "motifs", "budget-shift")
_VARIANTS = (*(f"no-{name}" for name in _LEFT_OUT), "undirected", "nnsmith")


@dataclass(frozen=True)
class Part:
    folder: str = "faulty"
    seeds: tuple[int, ...] = (1,)
    stops_at_first: bool = True
    with_example: bool = False
    # A name in zoo_variants.py, which changes the search.
    variant: str | None = None


PARTS = {
    "unaided": Part(seeds=(1, 2, 3)),
    "examples": Part(seeds=(1, 2, 3), with_example=True),
    "sound": Part("sound", stops_at_first=False),
    "reports": Part(stops_at_first=False),
    "later": Part("later/faulty", seeds=(1, 2, 3)),
    "later-examples": Part("later/faulty", seeds=(1, 2, 3), with_example=True),
    **{name: Part(variant=name.replace("-", "_")) for name in _VARIANTS},
}


@dataclass(frozen=True)
class Run:
    part: str
    name: str
    seed: int
    seconds: float


def index_of(part: Part) -> dict[str, dict[str, str]]:
    with ((_ZOO / part.folder).parent / "index.tsv").open(encoding="utf-8", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file, delimiter="\t")}


def measure(run: Run) -> dict[str, Any]:
    part = PARTS[run.part]
    spec = f"{_ZOO / part.folder / run.name}.py:run"
    if part.variant:
        spec = f"{_HERE / 'zoo_variants.py'}:{part.variant}.{run.name}"
    flags = {"pass": spec, "stage": index_of(part)[run.name]["stage"], "backend": "eager", "budget": run.seconds}
    flags |= {"max-findings": 1} if part.stops_at_first else {}
    flags |= {"example": str((_ZOO / part.folder).with_name("example") / f"{run.name}.py")} if part.with_example else {}
    progress = campaign(run.seed, flags)
    findings = [
        {
            "after": round(finding.found_after, 1),
            "ops": finding.saved.case.size,
            "title": f"{finding.saved.kind}: {finding.saved.title}",
            "program": str(finding.saved.case.program),
        }
        for finding in progress.index.met
        if finding.fails_run
    ]
    return {"run": asdict(run), "cases": progress.total.cases, "fired": progress.total.fired, "findings": findings}


def summarise(name: str, results: list[dict[str, Any]], start_up: float) -> None:
    part, index = PARTS[name], index_of(PARTS[name])
    for seed in sorted({result["run"]["seed"] for result in results}):
        runs = {result["run"]["name"]: result for result in results if result["run"]["seed"] == seed}
        caught = {name: result["findings"] for name, result in runs.items() if result["findings"]}
        line = f"{name:15} seed {seed}: {len(caught)} of {len(runs)} blamed"
        line += f", {sum(not result['fired'] for result in runs.values())} never fired"
        if caught:
            times = [findings[0]["after"] + start_up for findings in caught.values()]
            line += f"; first finding after a median {statistics.median(times):.1f} s, at most {max(times):.1f} s"
            line += f", {sum(each <= _SOON for each in times)} within {_SOON} s ({start_up:.1f} s of each is start-up)"
        odd = caught if part.folder == "sound" else runs.keys() - caught.keys()
        print(line + f" ({', '.join(sorted(odd))})" * bool(odd))
        if name == "reports" and caught:
            excess = [each["ops"] - int(index[n]["witness_ops"]) for n, found in caught.items() for each in found]
            counts = list(map(len, caught.values()))
            print(f"  ops beyond the witness: median {statistics.median(excess)}, most {max(excess)}")
            print(f"  reports for a pass: median {statistics.median(counts)}, most {max(counts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"by default all of {', '.join(PARTS)}")
    parser.add_argument("--seconds", type=float, default=60.0)
    parser.add_argument("--results", type=Path, default=Path("zoo-results.jsonl"))
    parser.add_argument("--only", help="the names of some passes")
    parser.add_argument("--seeds", type=int, default=3, help="use at most this many")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    arguments.results.touch()
    done = {Run(**result["run"]): result for result in map(json.loads, arguments.results.read_text().splitlines())}

    def result_of(run: Run) -> dict[str, Any]:
        if run not in done:
            done[run] = measure(run)
            with arguments.results.open("a") as file:
                file.write(json.dumps(done[run]) + "\n")
        return done[run]

    with ThreadPoolExecutor(arguments.jobs) as pool:
        for name in arguments.parts or PARTS:
            names = [each for each in index_of(PARTS[name]) if not arguments.only or each in arguments.only.split(",")]
            seeds = PARTS[name].seeds[: arguments.seeds]
            runs = [Run(name, each, seed, arguments.seconds) for seed in seeds for each in names]
            start_up = start_up_seconds()
            summarise(name, list(pool.map(result_of, runs)), start_up)


if __name__ == "__main__":
    main()
