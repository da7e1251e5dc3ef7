"""How much of the installed torch the programs of `--no-pass` reach.

python benchmarks/reach.py [--programs 20000] [--seed 1] [--missed]

Nothing is compiled. Each program is run eagerly, backward pass included, and each of its ATen calls is then taken
through Inductor's decompositions. An op is reached if it is called on the way. Programs with symbolic sizes are also
traced. Overloads, in-place forms and operator forms count as one op.
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import torch._inductor.compile_fx
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor import lowering
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only

from magi_fuzz.oracles.observation import observe
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.defined import PlainDispatchMode, with_memory
from magi_fuzz.program.tensors import materialise
from magi_fuzz.search.compiler import CompilerSource
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.targets.dictionary import read_dictionary
from magi_fuzz.trial.verdict import TargetName

_OPERATORS = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_OPERATORS |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
_TIMES_DECOMPOSED = 20


def name_of(op: Any) -> str:
    name = op._opname.rstrip("_")
    word = name.removeprefix("__").removeprefix("i") if name.startswith("__") else ""
    return _OPERATORS.get(word, name)


def _aten(ops: Any) -> list[Any]:
    return [op for op in ops if isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"]


def _is_composite(op: Any) -> bool:
    """Tracing takes such an op apart before Inductor's table is asked."""
    return not torch._C._dispatch_has_kernel(op.name()) or op.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.CompositeImplicitAutograd
    )


def goals() -> dict[str, set[str]]:
    names = (
        name.removeprefix("aten::").partition(".")
        for name in torch._C._dispatch_get_all_op_names()
        if name[:6] == "aten::"
    )
    every = [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names]
    return {
        "Core ATen": {name_of(op) for op in every if torch.Tag.core in op.tags},
        "Inductor's own lowerings": {name_of(op) for op in _aten(lowering.lowerings) if op not in lowering.fallbacks},
        "Inductor's decompositions": {name_of(op) for op in _aten(select_decomp_table()) if not _is_composite(op)},
    }


class Calls(PlainDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.reached: set[str] = set()
        self._table, self._times = select_decomp_table(), Counter[Any]()

    def _decompose(self, op: Any, args: Any, kwargs: Any) -> None:
        """On fake tensors, as Inductor does."""
        self._times[op] += 1
        if op in self._table and self._times[op] <= _TIMES_DECOMPOSED:
            with contextlib.suppress(Exception):
                mode = FakeTensorMode(allow_non_fake_inputs=True)
                args, kwargs = tree_map_only(
                    torch.Tensor, lambda x: x if hasattr(x, "fake_mode") else mode.from_tensor(x), (args, kwargs)
                )
                with contextlib.nullcontext() if torch._guards.active_fake_mode() else mode, self:
                    self._table[op](*args, **kwargs)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(op, "namespace", "") == "aten":
            self.reached.add(name_of(op))
            self._decompose(op, args, kwargs or {})
        return op(*with_memory(op, args), **(kwargs or {}))

    def note(self, program: Program) -> None:
        def run(*inputs: Any) -> Any:
            return interpreter.run(program, inputs)

        # A composite op reaches no dispatch mode.
        self.reached |= {
            step.name.rstrip("_") for step in program.all_steps if not step.op.startswith(("operator", "builtins"))
        }
        # The Python dispatcher spells some ops as tracing does, such as dropout and batch norm.
        for spelling in (contextlib.nullcontext, enable_python_dispatcher):
            with contextlib.suppress(Exception), spelling(), self:
                observe(run, materialise(program.calls[-1]))
        asks = {"size", "shape", "numel", "stride", "storage_offset", "is_contiguous"}
        if program.dynamic and (asked := frozenset(asks.intersection(step.name for step in program.steps))):
            self._times[asked] += 1
            if self._times[asked] <= _TIMES_DECOMPOSED:
                with contextlib.suppress(Exception):
                    graph = make_fx(run, tracing_mode="symbolic")(*materialise(program.calls[-1])).graph
                    self.reached |= set(map(name_of, _aten(node.target for node in graph.nodes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--missed", action="store_true", help="name the ops that were not reached")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    order = SearchOrder(TargetName(), "cpu", arguments.seed, 0, 0, 10, backend="inductor")
    source, calls = CompilerSource(order, [], read_dictionary([]), Path.cwd()), Calls()
    for number in range(1, arguments.programs + 1):
        calls.note(source.next(order).case.program)
        if number in (arguments.programs // 4, arguments.programs):
            print(f"After {number:,} programs, on torch {torch.__version__}:")
            for title, ops in goals().items():
                print(f"  {title}: {len(ops & calls.reached)} of {len(ops)}, {len(ops & calls.reached) / len(ops):.1%}")
    for title, ops in goals().items() if arguments.missed else ():
        print(f"{title}, not reached: {' '.join(sorted(ops - calls.reached))}")


if __name__ == "__main__":
    main()
