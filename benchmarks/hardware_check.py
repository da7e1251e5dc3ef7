"""The whole check of the CUDA path, in under 8 minutes, from a bare checkout with no network.

python benchmarks/hardware_check.py [--out DIR]   on a GPU
python benchmarks/hardware_check.py --rehearse    the same steps on the host, which say nothing about a GPU
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_REPOSITORY = Path(__file__).resolve().parents[1]
_DEADLINE_SECONDS = 460
_CLEAN_UP_SECONDS = 10


@dataclass(frozen=True)
class Step:
    name: str
    # Arguments for Python.
    line: list[str]
    expected_code: int = 0


def steps(device: str, out: Path, scratch: Path) -> list[Step]:
    def magi_fuzz(line: str, *more: object) -> list[str]:
        return ["-m", "magi_fuzz", *line.split(), *map(str, more)]

    def campaign(name: str, flags: str, expected_code: int, backend: str = "inductor") -> Step:
        line = f"run {flags} --backend {backend} --device {device} --seed 1 --no-cache"
        return Step(name, magi_fuzz(line, "--corpus", scratch / name, "--json", out / f"{name}.json"), expected_code)

    shutil.copytree(_REPOSITORY / "corpus/compiler", scratch / "kernels")  # Triton's known faults
    marker = "gpu" if device == "cuda" else "not gpu"
    return [
        Step("doctor", magi_fuzz("doctor")),
        Step("replay", magi_fuzz(f"replay --device {device}")),
        Step("tests", ["-m", "pytest", "-q", "-n", "2", "-p", "no:cacheprovider", "-m", marker, "tests/gpu"]),
        campaign("built-in", "--budget 60s", 0),
        campaign("naive", "--budget 40s --pass examples/naive_remove_item.py:run --stage dynamo", 1),
        campaign(
            "kernels", "--budget 30s --no-pass --stage kernel", 0, "triton" if device == "cuda" else "emulated-gpu"
        ),
        Step("side-by-side", ["benchmarks/side_by_side.py", "--device", device, "--programs", "25"]),
    ]


def run(step: Step, seconds: float) -> tuple[int | None, str]:
    """The exit code, or None if time ran out, and the output."""
    environment = os.environ | {"PYTHONPATH": str(_REPOSITORY), "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([sys.executable, *step.line], cwd=_REPOSITORY, env=environment, stdout=log, stderr=log)
        code = None
        try:
            code = child.wait(seconds)
        except subprocess.TimeoutExpired:
            child.terminate()
            try:
                child.wait(_CLEAN_UP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
        log.seek(0)
        return code, log.read()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("hardware-check"), help="for the log and the summaries")
    arguments = parser.parse_args()
    device, out = "cpu" if arguments.rehearse else "cuda", arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    start, results = time.monotonic(), []
    with tempfile.TemporaryDirectory() as scratch, (out / "log.txt").open("w", encoding="utf-8") as log:
        for step in steps(device, out, Path(scratch)):
            began = time.monotonic()
            left = start + _DEADLINE_SECONDS - began
            code, output = run(step, left) if left > 0 else (None, "")
            passed, seconds = code == step.expected_code, round(time.monotonic() - began)
            results.append({"step": step.name, "passed": passed, "exit_code": code, "seconds": seconds})
            state = "ok" if passed else "OUT OF TIME" if code is None else f"FAILED with exit code {code}"
            print(f"== {step.name}: {state}, {seconds} s\n{output}", file=log, flush=True)
            shown = output.splitlines()[-(20 if step.name == "doctor" or not passed else 3) :]
            print(f"== {step.name}: {state}, {seconds} s", *shown, sep="\n", flush=True)
            if step.name == "replay" and code == 2:  # the device is missing, so every other step would say the same
                break
    passed = all(result["passed"] for result in results)
    (out / "result.json").write_text(json.dumps({"device": device, "passed": passed, "steps": results}, indent=2))
    where = "the host only, as a rehearsal" if arguments.rehearse else "--device cuda"
    print(f"{'Passed' if passed else 'Failed'} in {time.monotonic() - start:.0f} s, with {where}. See {out}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
