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
    # Its share of the time, so that one slow step cannot starve the rest.
    seconds: float
    expected_codes: tuple[int, ...] = (0,)


def corpus_on(device: str, copy: Path) -> None:
    """A copy of the corpus, moved to the device, without the cases whose further calls would each take a compile."""
    for path in sorted((_REPOSITORY / "corpus").rglob("*.json")):
        case = json.loads(path.read_text(encoding="utf-8"))
        if case["backend"] != "emulated-gpu":  # `replay` moves those itself
            case |= {"device": device}
        if len(case.get("program", {}).get("calls", ())) < 2:
            (moved := copy / path.parent.name / path.name).parent.mkdir(parents=True, exist_ok=True)
            moved.write_text(json.dumps(case), encoding="utf-8")


def steps(device: str, out: Path, scratch: Path) -> list[Step]:
    def magi_fuzz(line: str, *more: object) -> list[str]:
        return ["-m", "magi_fuzz", *line.split(), *map(str, more)]

    def campaign(name: str, flags: str, budget: int, expected: int, backend: str = "inductor") -> Step:
        line = f"run {flags} --budget {budget} --backend {backend} --device {device} --seed 1 --no-cache"
        places = "--corpus", scratch / name, "--json", out / f"{name}.json"
        return Step(name, magi_fuzz(line, *places), budget + 20, (expected,))

    def tests(name: str, seconds: float, *selection: str) -> Step:
        workers = str(min(len(os.sched_getaffinity(0)), 8))
        return Step(name, ["-m", "pytest", "-q", "-n", workers, "-p", "no:cacheprovider", *selection], seconds)

    corpus_on(device, scratch / "corpus")
    shutil.copytree(_REPOSITORY / "corpus/compiler", scratch / "kernels")  # Triton's known faults
    on_gpu = device == "cuda"
    marker = "gpu" if on_gpu else "not gpu"
    # One of the CPU's known faults may well show otherwise on a GPU, so there only an error fails the replay.
    replay = magi_fuzz(f"replay --device {device}", scratch / "corpus", "--junit", out / "replay.xml")
    return [
        campaign("naive", "--pass examples/naive_remove_item.py:run --stage dynamo --max-findings 1", 40, 1),
        tests("device risks", 170, "-m", marker, "tests/gpu"),
        campaign("post-grad", "--pass examples/inference_engine.py:sound --workers 4", 40, 0),
        campaign("fp8", "--pass examples/inference_engine.py:fp8_fusion --workers 2", 20, 0, "eager"),
        campaign("built-in", "--pass remove-item --pass reshape-remove", 40, 0),
        campaign("kernels", "--no-pass --stage kernel", 20, 0, "triton" if on_gpu else "emulated-gpu"),
        Step("replay", replay, 110, (0, 1) if on_gpu else (0,)),
        Step("side-by-side", ["benchmarks/side_by_side.py", "--device", device, "--programs", "15"], 70),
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
            code, output = run(step, min(left, step.seconds)) if left > 0 else (None, "")
            passed, seconds = code in step.expected_codes, round(time.monotonic() - began)
            results.append({"step": step.name, "passed": passed, "exit_code": code, "seconds": seconds})
            state = "ok" if passed else "OUT OF TIME" if code is None else f"FAILED with exit code {code}"
            print(f"== {step.name}: {state}, {seconds} s\n{output}", file=log, flush=True)
            shown = output.splitlines()[-(3 if passed else 25) :]
            print(f"== {step.name}: {state}, {seconds} s", *shown, sep="\n", flush=True)
            if (
                step.name == "naive" and "was asked for" in output
            ):  # the device is missing, so every other step would say the same
                break
    passed = all(result["passed"] for result in results)
    versions = json.loads((out / "naive.json").read_text())["versions"]  # with the card's name
    result = {"device": device, "versions": versions, "passed": passed, "steps": results}
    (out / "result.json").write_text(json.dumps(result, indent=2))
    where = "the host only, as a rehearsal" if arguments.rehearse else "--device cuda"
    print(f"{'Passed' if passed else 'Failed'} in {time.monotonic() - start:.0f} s, with {where}. See {out}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
