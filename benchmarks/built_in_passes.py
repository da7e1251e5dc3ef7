"""What each built-in pass removes from two small models, and how its time grows with the graph.

python benchmarks/built_in_passes.py
"""

from __future__ import annotations

import gc
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from workloads import chain, models

from magi_fuzz.passes import BUILT_IN
from magi_fuzz.passes.calls import op_name
from magi_fuzz.stages import STAGES
from magi_fuzz.stages.stage import copy_module

_REPEATS = 5


def removed_from(model: torch.nn.Module, given: torch.Tensor, name: str, stage: str) -> str:
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()

    def compiler(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        before.update(op_name(node) for node in module.graph.nodes if node.op.startswith("call"))
        BUILT_IN[name]()(module.graph)
        after.update(op_name(node) for node in module.graph.nodes if node.op.startswith("call"))
        module.recompile()
        return module.forward

    torch._dynamo.reset()
    with torch.no_grad():
        result = torch.compile(model, backend=STAGES[stage].hook(compiler), fullgraph=True)(given)
        same = "the same bits" if torch.equal(result, model(given)) else "A DIFFERENT RESULT"
    return f"{before.total() - after.total()} of {before.total()} calls {dict(before - after)}, {same}"


def growth(name: str) -> str:
    modules = [chain(name, nodes) for nodes in (1_000, 10_000)]
    best = [float("inf")] * 2
    for index in [0, 1] * _REPEATS:
        graph = copy_module(modules[index]).graph
        gc.collect()
        gc.freeze()  # or the collector would charge the pass for all that this script holds
        start = time.process_time()
        BUILT_IN[name]()(graph)
        best[index] = min(best[index], time.process_time() - start)
        gc.unfreeze()
    return f"{1000 * best[0]:.0f} ms at 1,000 nodes, {1000 * best[1]:.0f} ms at 10,000: {best[1] / best[0]:.1f}x"


def main() -> None:
    torch.set_num_threads(1)
    for title, (model, given) in models().items():
        for stage in ("dynamo", "aten"):
            for name in BUILT_IN:
                print(f"{title:12}{stage:8}{name:18}{removed_from(model, given, name, stage)}", flush=True)
    for name in BUILT_IN:
        print(f"{name:18}{growth(name)}", flush=True)


if __name__ == "__main__":
    main()
