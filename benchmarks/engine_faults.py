"""Plants ten faults in examples/inference_engine.py, one at a time, and then fuzzes its passes as they are.

python benchmarks/engine_faults.py faults [--seconds 60] [--seed 1] [--only WORD]
python benchmarks/engine_faults.py sound [--seconds 600] [--seed 1] [--only WORD]

Each run has one worker, the pass lane alone and no cache.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SOURCE = (Path(__file__).resolve().parents[1] / "examples" / "inference_engine.py").read_text()
_FUSED_CALL = "node.target, node.args = fused[node.target], (*operands, *node.args[1:])"
_GATHER = "waited(c10d.all_gather_into_tensor.default, part, self.ranks, group)"
# name: the target, and what is replaced in the source by what
FAULTS = {
    "the activation is lost": (
        "fp8_fusion",
        _FUSED_CALL,
        "node.args[0].args = operands",
    ),
    "gate and up change places": (
        "fp8_fusion",
        "return (gate, up) if",
        "return ((gate, up) if activated is product.args[0] else (up, gate)) if",
    ),
    "relu is taken for silu": (
        "fp8_fusion",
        "activated.target is aten.silu.default",
        "activated.target in (aten.silu.default, aten.relu.default)",
    ),
    "a factor is folded past a bias": ("fp8_fusion", "for each in rest[:2]", "for each in rest[1:2]"),
    "a factor goes into both scales": (
        "fp8_fusion",
        "            node.target, node.args = product.target",
        "                x_scale = graph.call_function(aten.mul.Tensor, (x_scale, factor))\n"
        "            node.target, node.args = product.target",
    ),
    "a softmax over the tokens is sharded": (
        "sequence_parallel",
        'node.args[1] % node.meta["val"].dim()',
        "node.args[1]",
    ),
    "every reduction becomes a sum": ("sequence_parallel", "x, reduction, self.ranks", 'x, "sum", self.ranks'),
    "the all-gather is not waited for": (
        "sequence_parallel",
        _GATHER,
        "graph.call_function(c10d.all_gather_into_tensor.default, (part, self.ranks, group))",
    ),
    "an odd number of tokens is split": ("sequence_parallel", " and compile_range.end % self.ranks == 0", ""),
    "a whole matrix multiplies a shard": (
        "sequence_parallel",
        "isinstance(node.args[1], float)",
        "node.args[1] is not node.args[0]",
    ),
}


def planted(name: str) -> str:
    _, old, new = FAULTS[name]
    assert SOURCE.count(old) == 1, name
    return SOURCE.replace(old, new)


def fuzzed(source: str, target: str, flags: str) -> tuple[dict[str, Any], str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "engine.py").write_text(source)
        command = f"run --pass engine.py:{target} --workers 1 --backend eager --no-cache --json summary.json {flags}"
        done = subprocess.run(
            [sys.executable, "-m", "magi_fuzz", *command.split()], cwd=folder, capture_output=True, text=True
        )
        return json.loads(Path(folder, "summary.json").read_text()), done.stdout + done.stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("faults", "sound"))
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    flags = f"--seed {options.seed} --budget {options.seconds or (60 if options.what == 'faults' else 600)}"
    for name in (each for each in FAULTS if options.what == "faults" and options.only in each):
        summary, output = fuzzed(planted(name), FAULTS[name][0], f"{flags} --max-findings 1")
        found = [each for each in summary["findings"] if each["kind"] != "signed-zero"]
        words = [f"{each['kind']} after {each['found_after']:.0f} s, {each['ops']} ops" for each in found]
        print(f"{name}: {', '.join(words) or 'MISSED'}", *([output] if options.verbose else []), flush=True)
    for target in dict.fromkeys(
        each for each, *_ in FAULTS.values() if options.what == "sound" and options.only in each
    ):
        summary, output = fuzzed(SOURCE, target, flags)
        counts = ", ".join(f"{summary[key]:,} {key}" for key in ("cases", "fired", "decided", "undecided"))
        kinds = [each["kind"] for each in summary["findings"]]
        print(f"{target}: {counts}; findings: {kinds}", *([output] if options.verbose else []), flush=True)


if __name__ == "__main__":
    main()
