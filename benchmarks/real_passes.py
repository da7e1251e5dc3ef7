"""Passes from public packages, run as a new user would: `magi-fuzz run --pass SPEC`, with no stage and no example.

python benchmarks/real_passes.py [--seconds 60] [--seed 1] [--jobs 1] [--only WORD,WORD] [--results real-results]

The packages go into an environment of their own, which borrows torch and magi-fuzz from this one. Each run has one
worker, the pass lane alone and no cache. Its output, summary and corpus are kept in a folder under `--results`, and a
run that is already there is not repeated.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import site
import subprocess
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

_HERE = Path(__file__).resolve().parent
# Their dependencies would replace torch.
_WITHOUT_DEPENDENCIES = ("executorch==1.5.1", "torchao==0.18.0", "optimum==2.3.0")
_OTHERS = ("flatbuffers", "ruamel.yaml", "tabulate", "transformers")

# pass: each known fault, with the kinds that may show it and what its title or program must then hold
KNOWN_FAULTS = {
    "MeanToSumDiv": {
        "the mean of a vector has shape (1,)": ("shape", r"has shape \[1\], expected \[\]"),
        "dtype= is lost": ("dtype value", r"mean[(.].*dtype="),
        "a 0-d input crashes": ("crash", r"IndexError"),
        "a dynamic size crashes": ("crash", r"dynamic=True"),
        "dim=None crashes": ("crash", r"NoneType"),
    },
    "AddmmToLinearTransform": {
        "alpha and beta are lost": ("value", r"alpha=|beta="),
        "permute(0, 1) is taken for a transpose": (
            "value shape crash",
            r"(?s)^(?!.*alpha=|.*beta=).*(permute|transpose|movedim|swapaxes)[(.]",
        ),
    },
    "fuse": {
        "a convolution is used with and without its norm": ("value", r"(?s)forward.*self\.([\w.]+)\(.*self\.\1\b")
    },
}


def environment(folder: Path) -> Path:
    """Its Python."""
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        venv.create(folder, clear=True)
        own = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        borrowed = "; ".join(f"site.addsitedir({each!r})" for each in site.getsitepackages())
        (own / "borrowed.pth").write_text(f"import site; {borrowed}\n")
        for packages in (_OTHERS, ("--no-deps", *_WITHOUT_DEPENDENCIES)):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (folder / "installed").touch()
    return python


def folder_for(spec: str, results: Path) -> Path:
    return results / spec.replace(":", ".")


def measure(spec: str, python: Path, options: argparse.Namespace, verb: str = "run") -> dict[str, Any]:
    folder = folder_for(spec, options.results)
    if not (folder / "summary.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "pyproject.toml").touch()
        shutil.copy(_HERE / "real" / "targets.py", folder)
        flags = f"--budget {options.seconds} --seed {options.seed} --workers 1 --backend eager --no-cache"
        command = [python, "-m", "magi_fuzz", verb, "--pass", spec, *flags.split(), "--json", "summary.json"]
        with (folder / "output.txt").open("w") as output:
            subprocess.run(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
    summary: dict[str, Any] = json.loads((folder / "summary.json").read_text())
    return summary


def known_faults(spec: str, results: Path) -> dict[str, bool]:
    """Each finding is printed as a paragraph that begins with its kind and its id."""
    output = (folder_for(spec, results) / "output.txt").read_text()
    findings = re.findall(r"(?ms)^([a-z-]+) [0-9a-f]{6} \((.*?)magi-fuzz replay", output)
    return {
        name: any(kind in kinds.split() and re.search(sign, text) for kind, text in findings)
        for name, (kinds, sign) in KNOWN_FAULTS.get(spec.rpartition(":")[2], {}).items()
    }


def listed_specs(words: str) -> list[str]:
    listed = (_HERE / "real" / "passes.txt").read_text().split()
    return [spec for spec in listed if any(word in spec for word in words.split(","))]


def parser_for(description: str, results: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="")
    parser.add_argument("--results", type=Path, default=results)
    parser.add_argument("--environment", type=Path, default=_HERE.parent / ".venv-real")
    return parser


def main() -> None:
    options = parser_for(__doc__, Path("real-results")).parse_args()
    python = environment(options.environment.absolute())
    specs = listed_specs(options.only)
    print("| Pass | Stage | Cases | Fired | Findings |\n| --- | --- | --- | --- | --- |")
    fired = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for spec, summary in zip(specs, pool.map(lambda spec: measure(spec, python, options), specs), strict=True):
            stages = ", ".join(str(target["stage"]) for target in summary.get("targets", ()))
            share, kinds = summary["fired"] / max(summary["cases"], 1), [each["kind"] for each in summary["findings"]]
            print(f"| {spec} | {stages} | {summary['cases']:,} | {share:.0%} | {', '.join(kinds)} |", flush=True)
            fired += bool(summary["decided"])
    print(f"\n{fired} of {len(specs)} passes fired and got a verdict.")
    for spec in specs:
        for name, is_found in known_faults(spec, options.results).items():
            print(f"{'found ' if is_found else 'MISSED'}  {spec.rpartition(':')[2]}: {name}")


if __name__ == "__main__":
    main()
