"""Attacks the oracles from both sides.

python benchmarks/attack_oracles.py corrupt [--count 2000] [--seed 1]   each plainly wrong graph should be a finding
python benchmarks/attack_oracles.py sound [--count 100000] [--seed 1]   no sound transformation should be blamed

What is plainly wrong is settled apart from the oracles: by a float64 run, with random cotangents of its own.
"""

from __future__ import annotations

import argparse
import itertools
import random
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from attack.corruptions import CORRUPTIONS
from attack.masked_models import masked_models
from campaigns import campaign
from torch.fx import GraphModule
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from magi_fuzz import Program, Target, import_program
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.program.snapshot import Snapshot
from magi_fuzz.report.cases import program_and_results
from magi_fuzz.stages import STAGES
from magi_fuzz.targets.loading import name_pass
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Outcome, TargetName

_HERE = Path(__file__).resolve().parent
# Some element moves by this share of its tensor's largest, or a NaN or an infinity moves.
_PLAINLY = 0.1
_SOUND = ("copied", "retraced", "split", "folded", "wrapped")


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


class _InFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.view.dtype:
            raise NotImplementedError("its bits have no meaning in float64")
        return tree_map(_widened, op(*tree_map(_widened, args), **tree_map(_widened, kwargs or {})))


def _random_cotangent(output: torch.Tensor, position: int) -> torch.Tensor:
    return torch.randn(output.shape, generator=torch.Generator().manual_seed(position)).to(output.dtype)


class Corruption:
    """As a pass. It spoils the same node of the same graph of a program each time."""

    def __init__(self) -> None:
        self.seed = self.graph = self.seen = 0
        self.description = ""

    def __call__(self, gm: GraphModule) -> None:
        self.seen, choices = self.seen + 1, random.Random(self.seed)
        for _ in range(20 if self.seen == self.graph + 1 else 0):
            node, spoil = choices.choice(list(gm.graph.nodes)[:-1]), choices.choice(CORRUPTIONS)
            self.description = f"{spoil.__name__} at {node.name} of graph {self.graph}"
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                if spoil(gm, node, choices):
                    return


def _results(program: Program, stage: str, corruption: Corruption | None, wide: bool) -> list[torch.Tensor]:
    graphs = STAGES[stage].build(program, "cpu")
    if corruption:
        corruption.seen = 0
        for module in graphs.modules:
            corruption(module)
    runnable, inputs = [Snapshot(module, "") for module in graphs.modules], program.example_inputs()
    if wide:
        inputs = [_widened(each.detach()).requires_grad_(each.requires_grad) for each in inputs]
    with _InFloat64() if wide else torch.enable_grad():
        seen = graphs.run(runnable, inputs, _random_cotangent)
    gradients = [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, seen.gradients, strict=True)]
    return [torch.as_tensor(each).detach() for each in (*seen.outputs, *seen.inputs, *gradients)]


def _differs(original: torch.Tensor, spoilt: torch.Tensor, share: float) -> bool:
    original, spoilt = original.double(), spoilt.double()
    moved = ~((original == spoilt) | (original.isnan() & spoilt.isnan()))
    largest = torch.cat([original.flatten(), spoilt.flatten(), torch.zeros(1)]).abs().nan_to_num(0, 0).max()
    return bool((moved & ~((original - spoilt).abs() <= share * largest)).any())


def _truth(program: Program, stage: str, corruption: Corruption) -> str | None:
    """None for a corruption that is not plain, or that a crash, a shape or a dtype would give away."""
    try:
        native, wide = (
            list(zip(*(_results(program, stage, each, wide) for each in (None, corruption)), strict=True))
            for wide in (False, True)
        )
    except Exception:
        return None
    if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in (*native, *wide)):
        return None
    # A result near zero, where terms have cancelled, can move by all of its size and still be rounding.
    if not any(_differs(a, b, _PLAINLY) and not torch.allclose(a.double(), b.double(), 0, 1e-9, True) for a, b in wide):
        return None
    return "plain" if any(_differs(a, b, 0) for a, b in native) else "same in its own dtypes"


def _programs(seed: int) -> Iterator[tuple[str, Program, str]]:
    """Generated programs and models, by turns."""
    models = [(name, import_program(model, *inputs)) for name, (model, inputs) in masked_models().items()]
    choices = SeededChoices(f"attack {seed}")
    for name, model in itertools.cycle(models):
        yield name, model if choices.chance(0.6) else model.without_gradients(), "aten"
        for stage in ("aten", "aten", "dynamo"):
            yield "generated", generate(choices, Options(item_dtypes=())), stage


def corrupt(count: int, seed: int) -> int:
    corruption, root, choices = Corruption(), Path.cwd(), random.Random(seed)
    # Only the numbers may give it away.
    spec = name_pass(Target(corruption, takes="module", waive=("stride", "alias", "stale-meta")), root)
    results: Counter[tuple[str, str]] = Counter()
    unobservable = 0
    for name, program, stage in _programs(seed):
        corruption.seed = choices.getrandbits(32)
        corruption.graph = int(stage == "aten" and program.has_gradients and choices.random() < 0.6)
        truth = _truth(program, stage, corruption)
        unobservable += truth not in (None, "plain")
        if truth != "plain":
            continue
        corruption.seen = 0
        verdict = Judge(root).direct(Case(program, TargetName((spec,), stage)))
        assert verdict is not None
        outcome = verdict.outcome.value
        if verdict.failure:
            outcome = "only a signed zero" if verdict.failure.kind == "signed-zero" else "finding"
        results[f"{name}, {'backward' if corruption.graph else 'forward'}", outcome] += 1
        if outcome != "finding":
            source = program if name == "generated" else name
            print(f"--- {outcome} ({verdict.reason}): {corruption.description}, at {stage}\n{source}", flush=True)
        if results.total() == count:
            break
    for (name, outcome), number in sorted(results.items()):
        print(f"{name:40} {outcome:20} {number}")
    totals = Counter(outcome for _, outcome in results.elements())
    print(f"{count} plainly wrong: {dict(totals)}. Left out: {unobservable} whose results keep every bit.")
    # A signed zero is reported, so it is no pass. It does not fail a run, so it is no finding either.
    passed = totals[Outcome.PASSED.value] + totals[Outcome.IDLE.value]
    return int(totals["finding"] < 0.99 * count or passed > 0)


def sound(count: int, seed: int, only: list[str]) -> int:
    blamed = 0
    for name, stage in itertools.product(only, ("dynamo", "aten")):
        flags = {"pass": f"{_HERE / 'attack/sound_passes.py'}:{name}", "stage": stage, "backend": "eager"}
        progress = campaign(seed, flags | {"cases": count // (2 * len(only))})
        total, findings = progress.total, progress.index.met
        print(f"{name} at {stage}: {total.cases} cases, {total.decided} decided, {len(findings)} blamed", flush=True)
        for finding in findings:
            print(f"--- {finding.saved.title} ({finding.hits} hits)\n{program_and_results(finding.saved)}", flush=True)
        blamed += len(findings)
    return int(blamed > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("corrupt", "sound"))
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=_SOUND, default=_SOUND, help="of the sound transformations")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if arguments.part == "corrupt":
        return corrupt(arguments.count or 2000, arguments.seed)
    return sound(arguments.count or 100_000, arguments.seed, arguments.only)


if __name__ == "__main__":
    sys.exit(main())
