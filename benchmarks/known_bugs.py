"""`magi-fuzz check --backend inductor` on programs that torch.compile gets wrong, and on ones that only round.

python benchmarks/known_bugs.py [--no-shrink]

The labels in each folder's index.tsv are model-labelled. Exits 1 if a verdict disagrees with one.
"""

from __future__ import annotations

import argparse
import csv
import sys
from pathlib import Path

import torch
from campaigns import campaign

_HERE = Path(__file__).parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-shrink", action="store_true")
    flags = {"backend": "inductor", "device": "cpu", "no-shrink": parser.parse_args().no_shrink}
    column, wrong = f"fails_{torch.__version__.partition('+')[0]}", 0
    for folder in ("torch_bugs", "rounding"):
        for row in csv.DictReader((_HERE / folder / "index.tsv").read_text().splitlines(), delimiter="\t"):
            if column not in row:
                parser.error(f"the index does not say what fails on torch {torch.__version__}")
            progress = campaign(1, flags | {"file": str(_HERE / folder / f"{row['name']}.py")})
            found = [finding.saved for finding in progress.index.met]
            wanted = row["kind"].split(",") if folder == "torch_bugs" and row[column] == "yes" else []
            is_right = bool(found) == bool(wanted) and all(saved.kind in wanted for saved in found)
            wrong += not is_right
            said = "; ".join(f"{saved.kind}, {saved.case.size} ops, {saved.origin}" for saved in found) or "nothing"
            print(
                f"{'ok' if is_right else 'WRONG':6}{folder}/{row['name']}: {said} ({progress.seconds:.0f} s)",
                flush=True,
            )
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
