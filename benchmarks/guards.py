"""Disables the built-in passes' soundness guards one at a time, and times how soon the fuzzer finds each fault.

python benchmarks/guards.py [--seed 1] [NAME ...]   NAME is part of a pass's or a guard's name; exits 1 on a miss
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from campaigns import campaign
from unguarded import GUARDS, OUT_OF_REACH

from magi_fuzz.findings.index import Finding

_UNGUARDED = Path(__file__).with_name("unguarded.py")


def first_finding(name: str, seed: int, budget: str) -> Finding | None:
    flags = {"pass": f"{_UNGUARDED}:{name}", "budget": budget, "backend": "eager", "max-findings": 1, "no-shrink": True}
    progress = campaign(seed, flags)
    return next((finding for finding in progress.index.met if finding.fails_run), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--budget", default="60s")
    arguments = parser.parse_args()
    every = [f"{module}.{guard}" for module, guards in GUARDS.items() for guard in guards]
    names = [name for name in every if any(part in name for part in arguments.names)]
    if not names:
        parser.error(f"no guard has such a name; they are {', '.join(every)}")
    caught = 0
    for name in names:
        finding = first_finding(name, arguments.seed, arguments.budget)
        caught += finding is not None
        result = f"{finding.found_after:5.1f} s  {finding.saved.kind}: {finding.saved.title}" if finding else "MISSED"
        print(f"{name:46} {result[:110]}", flush=True)
    print(f"{caught} of {len(names)} found within {arguments.budget}")
    for name, reason in OUT_OF_REACH.items() if names == every else ():
        print(f"{name:46} not tried: {reason}")
    return int(caught < len(names))


if __name__ == "__main__":
    sys.exit(main())
