"""`magi-fuzz guards` on public passes, or on the built-in ones.

python benchmarks/guards.py [--seconds 60] [--jobs 1] [--only WORD,WORD] [--built-in] [--results guard-results]

It uses the environment and the list of real_passes.py, and keeps each run's output in the same way.
"""

from __future__ import annotations

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from real_passes import environment, listed_specs, measure, parser_for

_RESULTS = ("needed", "not-shown", "unreached")
_BUILT_IN = ("constant-folding", "defer-size-check", "remove-item", "reshape-remove")


def main() -> None:
    parser = parser_for(__doc__, Path("guard-results"))
    parser.add_argument("--built-in", action="store_true")
    options = parser.parse_args()
    python, total = environment(options.environment.absolute()), Counter[str]()
    specs = list(_BUILT_IN) if options.built_in else listed_specs(options.only)
    print("| Pass | Needed | Not shown | Unreached |\n| --- | --- | --- | --- |")
    with ThreadPoolExecutor(options.jobs) as pool:
        summaries = pool.map(lambda spec: measure(spec, python, options, "guards"), specs)
        for spec, summary in zip(specs, summaries, strict=True):
            total += (counts := Counter(guard["result"] for guard in summary.get("guards", ())))
            print(f"| {spec} | {' | '.join(str(counts[result]) for result in _RESULTS)} |", flush=True)
    print(f"| All | {' | '.join(str(total[result]) for result in _RESULTS)} |")


if __name__ == "__main__":
    main()
