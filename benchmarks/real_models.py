"""Models that other people wrote, as `--example` and under `check`. It needs transformers, and `large` the model hub.

python benchmarks/real_models.py architectures [--only NAME]   ten of them, with a faulty pass and a sound one
python benchmarks/real_models.py large                         `check` on distilgpt2, and on 12 and 120 layers

Each run has one worker, the pass lane alone and no cache. Memory is the peak of the largest process.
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
from pathlib import Path
from typing import Any

_MODELS = Path(__file__).resolve().parent / "models"
_NAMES = ("llama", "qwen3", "mixtral", "gemma2", "gpt2", "bert", "t5", "vit", "whisper", "wav2vec2")
_SMALL = "from architectures import built\nprogram, example_inputs = built({!r})\n"
_DISTILGPT2 = """import torch, transformers
program = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False).eval()
def example_inputs():
    return (torch.arange(12).view(2, 6),)
"""
_ENCODER = """import torch
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
program = torch.nn.TransformerEncoder(layer, {}, enable_nested_tensor=False).eval()
def example_inputs():
    return (torch.randn(2, 16, 128),)
"""


def _largest_process(group: str) -> int:
    """In bytes, among those that work in this folder."""
    found = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "cwd") == group:
                _, resident, shared, *_ = map(int, (process / "statm").read_text().split())
                found = max(found, (resident - shared) * os.sysconf("SC_PAGE_SIZE"))
        except OSError:
            continue
    return found


def measured(model: str, command: str, verbose: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(_MODELS, folder, dirs_exist_ok=True)
        Path(folder, "model.py").write_text(model)
        flags = [*command.split(), "--stage", "aten", "--backend", "eager", "--json", "summary.json"]
        output, start, peak = None if verbose else subprocess.DEVNULL, time.monotonic(), 0
        process = subprocess.Popen(
            [sys.executable, "-m", "magi_fuzz", *flags], cwd=folder, stdout=output, stderr=output
        )
        while process.poll() is None:
            peak = max(peak, _largest_process(folder))
            time.sleep(0.1)
        summary: dict[str, Any] = json.loads(Path(folder, "summary.json").read_text())
    return summary | {"exit": process.returncode, "wall": time.monotonic() - start, "peak": peak}


def _outcome(summary: dict[str, Any]) -> str:
    found = ", ".join(f"{each['kind']} in {each['ops']} ops" for each in summary["findings"]) or "no finding"
    counts = f"{summary['decided']} of {summary['fired']} decided"
    return f"exit {summary['exit']}, {found}, {counts}, {summary['wall']:.0f} s, {summary['peak'] / 2**30:.2f} GiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("architectures", "large"))
    parser.add_argument("--only", default="")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    search = "run --example model.py --workers 1 --seed 1 --no-cache"
    runs = {
        f"{name}, {what}": (_SMALL.format(name), command)
        for name in _NAMES
        for what, command in (
            ("faulty", f"{search} --pass passes.py:faulty --budget 60 --max-findings 1"),
            ("sound", f"{search} --pass passes.py:sound --cases 100"),
            ("sound on the whole model", "check model.py --pass passes.py:sound"),
        )
    }
    if options.what == "large":
        runs = {f"{n} layers": (_ENCODER.format(n), "check model.py --pass passes.py:faulty") for n in (12, 120)}
        runs["distilgpt2"] = _DISTILGPT2, "check model.py --pass passes.py:square"
    for name, (model, command) in runs.items():
        if any(word in name for word in options.only.split("+")):
            print(f"{name}: {_outcome(measured(model, command, options.verbose))}", flush=True)


if __name__ == "__main__":
    main()
