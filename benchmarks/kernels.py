"""The kernel stage: how soon planted faults are found, whether Triton agrees with NumPy, and the pass lane's speed.

python benchmarks/kernels.py [faults] [triton] [speed] [--seed 1] [--device cpu]   exits 1 on a miss or a disagreement
"""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path

from campaigns import campaign

from magi_fuzz.passes import KERNEL_PASSES
from magi_fuzz.report.cases import program_and_results

_PLANTED = Path(__file__).resolve().parents[1] / "tests/support/planted_kernels.py"


def faults(arguments: argparse.Namespace) -> bool:
    caught, names = 0, runpy.run_path(str(_PLANTED))["FAULTY"]
    for name in names:
        flags = {"pass": f"{_PLANTED}:{name}", "budget": "60s", "backend": "eager", "max-findings": 1}
        progress = campaign(arguments.seed, flags)
        for finding in progress.index.met:
            saved, caught = finding.saved, caught + 1
            print(f"{name:28} {finding.found_after:4.1f} s  {saved.case.size} statements  {saved.kind}: {saved.title}")
            print(program_and_results(saved) + "\n" if arguments.show else "", end="", flush=True)
        print(f"{name:28} MISSED\n" * (not progress.index.met), end="")
    print(f"{caught} of {len(names)} found within 60 s")
    return caught == len(names)


def triton(arguments: argparse.Namespace) -> bool:
    flags = {"no-pass": True, "stage": "kernel", "cases": arguments.kernels, "device": arguments.device}
    progress = campaign(arguments.seed, flags)
    total = progress.total
    print(f"{total.compiled} of {total.cases} kernels compiled and ran, in {progress.seconds:.0f} s")
    for finding in progress.index.met:
        print(f"{finding.hits} times: {finding.saved.title}\n{program_and_results(finding.saved)}\n")
    return total.compiled == total.cases and not progress.index.buckets


def speed(arguments: argparse.Namespace) -> bool:
    for name in KERNEL_PASSES:
        progress = campaign(arguments.seed, {"pass": name, "budget": "20s", "backend": "eager"})
        total = progress.total
        print(
            f"{name:18} {total.cases / progress.seconds:4.0f} kernels a second, {total.fired / total.cases:.0%} fired"
        )
    return True


def main() -> int:
    parts = {part.__name__: part for part in (faults, triton, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="by default, all three")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--kernels", type=int, default=1000)
    parser.add_argument("--show", action="store_true", help="print each shrunk kernel")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    results = [parts[name](arguments) for name in arguments.parts or parts]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
