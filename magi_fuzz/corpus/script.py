"""Writes the stand-alone script that reproduces a finding."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import Any

import jinja2

from magi_fuzz.corpus.format import layout
from magi_fuzz.kir.codec import to_json
from magi_fuzz.kir.nodes import Launch
from magi_fuzz.passes import KERNEL_PASSES
from magi_fuzz.program import tensors
from magi_fuzz.program.data import Fill, Program
from magi_fuzz.program.printer import literal, program_source
from magi_fuzz.targets.loading import load_pass
from magi_fuzz.targets.spec import locate
from magi_fuzz.trial.verdict import Case, Phase, Suspect

_STOCK_BACKENDS = {"aot-eager": "aot_eager", "inductor": "inductor"}
# name: its module in magi_fuzz.backends
_OWN_BACKENDS = {"emulated-gpu": "emulation", "torchscript-onednn": "torchscript"}
_LAUNCHERS = {"emulated-gpu": "emulation", "triton": "triton_kernels"}


def _comment(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)[:116].rstrip()


def _finder(spec: str, root: Path, script: Path) -> str:
    """An expression for the object that `spec` names, which holds in any checkout that has both it and the script."""

    def from_script(path: Path) -> str:
        inside = path.is_relative_to(root) and script.is_relative_to(root)
        return repr(os.path.relpath(path, script.parent) if inside else str(path))

    if ":" not in spec:
        return f"{'KERNEL_PASSES' if spec in KERNEL_PASSES else 'BUILT_IN'}[{spec!r}]"
    location = locate(spec, root)
    module = from_script(location.module) if isinstance(location.module, Path) else repr(location.module)
    folders = ", ".join(dict.fromkeys(map(from_script, (root, location.folder))))
    return f"load({module}, {location.attribute!r}, [{folders}])"


def _for_kernel(launch: Launch, backend: str) -> dict[str, Any]:
    return {"source": layout(to_json(launch)), "launcher": _LAUNCHERS.get(backend)}


def _for_program(program: Program, case: Case, root: Path, script: Path) -> dict[str, Any]:
    source = program_source(program, case.device)
    if any(isinstance(spec.data, Fill) for spec in program.tensor_inputs):
        source = f"{inspect.getsource(tensors.fill)}\n\n{source}"
    compiler = None
    if case.backend in _STOCK_BACKENDS:
        compiler = f"torch._dynamo.lookup_backend({_STOCK_BACKENDS[case.backend]!r})"
    elif case.backend in _OWN_BACKENDS:
        compiler = f"{_OWN_BACKENDS[case.backend]}.compile_graph"
    elif case.backend != "eager":
        compiler = _finder(case.backend, root, script)
    return {
        "source": source,
        "compiler": compiler,
        "own_backend": _OWN_BACKENDS.get(case.backend),
        "blocks": any(step.blocks for step in program.steps),
        "gradients": any(spec.requires_grad for spec in program.tensor_inputs),
    }


def repro_script(suspect: Suspect, root: Path, script: Path, timeout: float) -> str:
    case, failure, program = suspect.case, suspect.failure, suspect.case.program
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("magi_fuzz.corpus"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(literal=literal, comment=_comment)
    passes = [load_pass(spec, root) for spec in case.target.passes]
    if isinstance(program, Launch):
        template, particular = "kernel.py.jinja", _for_kernel(program, case.backend)
    else:
        template, particular = "program.py.jinja", _for_program(program, case, root, script)
    return environment.get_template(template).render(
        particular,
        case=case,
        failure=failure,
        difference=failure.difference,
        kind=failure.difference.symptom or failure.kind,
        is_kernel=isinstance(program, Launch),
        passes=[(_finder(each.spec, root, script) + "()" * each.is_class, each.takes_module) for each in passes],
        built_in=any(":" not in each.spec for each in passes),
        loads=any(":" in spec for spec in (*case.target.passes, case.backend)),
        seconds=timeout if failure.phase is Phase.PASS else timeout + 130,
        in_pass=failure.phase is Phase.PASS,
    )
