"""Fuzzes the passes of post_grad_passes.py with no example: each fault on three seeds, and each pass without a fault.

python benchmarks/post_grad_faults.py [--seconds 60] [--seeds 3] [--only NAME,NAME]
"""

from __future__ import annotations

import argparse
from pathlib import Path

from campaigns import campaign, start_up_seconds

_FILE = Path(__file__).resolve().with_name("post_grad_passes.py")
_FAULTY = ("drops_alpha", "narrows_residual", "assumes_order", "crashes_on_size")
_SOUND = ("fuse_add_norm", "fuse_silu_and_mul", "split_off_constants")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only")
    options, start_up = parser.parse_args(), start_up_seconds()
    for name in options.only.split(",") if options.only else (*_FAULTY, *_SOUND):
        for seed in range(1, options.seeds + 1 if name in _FAULTY else 2):
            flags = {
                "pass": f"{_FILE}:{name}",
                "stage": "post-grad",
                "backend": "eager",
            }
            flags["budget"] = options.seconds - start_up
            progress = campaign(seed, flags | {"max-findings": 1})
            found = [
                f"{each.saved.kind} after {each.found_after + start_up:.0f} s"
                for each in progress.index.met
                if each.fails_run
            ]
            total = progress.total
            print(
                f"{name}, seed {seed}: {total.fired:,} of {total.cases:,} fired; {'; '.join(found) or 'nothing'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
