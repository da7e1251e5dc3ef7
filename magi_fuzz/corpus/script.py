"""Writes the stand-alone script that reproduces a finding."""

from __future__ import annotations

import functools
import inspect
import os
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from magi_fuzz.backends.precision import reset_precision
from magi_fuzz.corpus.format import layout
from magi_fuzz.domains.files.loading import open_file
from magi_fuzz.domains.files.whole import WholeProgram
from magi_fuzz.errors import UsageError
from magi_fuzz.kir.codec import to_json
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.oracles.observation import cotangent, ramp_cotangent
from magi_fuzz.passes import KERNEL_PASSES
from magi_fuzz.program import tensors
from magi_fuzz.program.data import Program, ProgramFile
from magi_fuzz.program.inputs import Fill
from magi_fuzz.program.printer import literal, program_source
from magi_fuzz.program.snapshot import has_own_call
from magi_fuzz.stages import inductor_hooks
from magi_fuzz.stages.export import Export, exporting
from magi_fuzz.stages.inductor import InductorStage
from magi_fuzz.stages.pipeline import afresh, rebuilt
from magi_fuzz.targets.calling import call_pass
from magi_fuzz.targets.loading import Pass, load_pass
from magi_fuzz.targets.spec import locate
from magi_fuzz.targets.target import Target
from magi_fuzz.trial.contract import contract_of
from magi_fuzz.trial.verdict import Case, Phase, Suspect

_STOCK_BACKENDS = {"aot-eager": "aot_eager", "inductor": "inductor"}
# name: its module in magi_fuzz.backends
_OWN_BACKENDS = {"emulated-gpu": "emulation", "torchscript-onednn": "torchscript"}
_LAUNCHERS = {"emulated-gpu": "emulation", "triton": "triton_kernels"}


def _comment(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)[:116].rstrip()


class _Finder:
    """Writes expressions that hold in any checkout that has both the script and what it names."""

    def __init__(self, root: Path, script: Path) -> None:
        self.root, self._script = root, script
        # For each expression that loads a module, the variable that the script keeps it in.
        self.variables: dict[str, str] = {}

    def _path(self, path: Path) -> str:
        inside = path.is_relative_to(self.root) and self._script.is_relative_to(self.root)
        return repr(os.path.relpath(path, self._script.parent) if inside else str(path))

    def loading(self, spec: str) -> str:
        location = locate(spec, self.root)
        module = self._path(location.module) if isinstance(location.module, Path) else repr(location.module)
        return f"load({module}, [{', '.join(dict.fromkeys(map(self._path, (self.root, location.folder))))}])"

    def __call__(self, spec: str) -> str:
        if ":" not in spec:
            return f"{'KERNEL_PASSES' if spec in KERNEL_PASSES else 'BUILT_IN'}[{spec!r}]"
        attribute = spec.rpartition(":")[2]
        if not all(map(str.isidentifier, attribute.split("."))):
            raise UsageError(f"{spec} does not end in a Python name")
        return f"{self.variables.setdefault(self.loading(spec), f'source_{len(self.variables)}')}.{attribute}"


_source_of = functools.cache(inspect.getsource)


def _for_kernel(launch: Launch, case: Case) -> dict[str, Any]:
    earlier = [[sum(each.calls), to_json(each.program)] for each in case.earlier if isinstance(each.program, Launch)]
    return {
        "source": layout(to_json(launch)),
        "earlier": layout(earlier) if earlier else "",
        "launcher": _LAUNCHERS.get(case.backend),
        "helpers": "",
    }


def _earlier_source(case: Case) -> str:
    """A function that yields each earlier program, its calls, whether it is dynamic, and its graphs' counts."""
    parts = []
    for each in case.earlier:
        assert isinstance(each.program, Program)
        source = program_source(replace(each.program, dynamic=False), case.device).replace("\n\n\n", "\n\n")
        calls = "[*earlier_calls(), example_inputs()]" if len(each.program.calls) > 1 else "[example_inputs()]"
        parts.append(f"{source}\nyield program, {calls}, {each.program.dynamic}, {list(each.calls)}\n")
    return "def earlier_programs():\n" + textwrap.indent("\n".join(parts), "    ") if parts else ""


def _for_program(case: Case, passes: list[Pass], find: _Finder) -> dict[str, Any]:
    program, contract = case.program, contract_of(passes, case.target.stage)
    compiler = None
    if case.backend in _STOCK_BACKENDS:
        compiler = f"torch._dynamo.lookup_backend({_STOCK_BACKENDS[case.backend]!r})"
    elif case.backend in _OWN_BACKENDS:
        compiler = f"{_OWN_BACKENDS[case.backend]}.compile_graph"
    elif case.backend != "eager":
        compiler = find(case.backend)
    helpers: list[Any] = [call_pass] * (not all(isinstance(each.named, Target) for each in passes))
    if isinstance(contract.stage, InductorStage):
        hooks = inductor_hooks
        helpers += [hooks.rewrite_in_place, hooks.at_hook]
        helpers += [hooks.with_rewrite] if compiler else [hooks.compute_symbols, hooks.stopping_after]
    elif compiler and passes:
        helpers += [has_own_call, rebuilt, afresh]
    helpers += [exporting] * isinstance(contract.stage, Export)
    if isinstance(program, Program):
        programs = [program, *(each.program for each in case.earlier if isinstance(each.program, Program))]
        has_fill = any(isinstance(spec.data, Fill) for each in programs for spec in each.tensor_inputs)
        sources = [_source_of(tensors.fill) if has_fill else "", program_source(program, case.device)]
        particular = {
            "source": "\n\n".join(filter(None, [*sources, _earlier_source(case)])),
            "file": None,
            "dynamic": program.dynamic,
            "gradients": program.has_gradients,
        }
    else:
        assert isinstance(program, ProgramFile)
        helpers.append(WholeProgram)
        whole = open_file(program.path, find.root, contract.gradients)
        particular = {
            "source": "",
            "file": find.loading(f"{program.path}:"),
            "dynamic": whole.dynamic,
            "gradients": whole.has_gradients,
        }
    precision = {name: value for name, value in case.torch_config.items() if name not in case.inductor_settings}
    helpers += [reset_precision] if precision else []
    seeding = ramp_cotangent if case.ramp_cotangents else cotangent
    return particular | {
        "helpers": "\n\n".join(map(_source_of, helpers + ([seeding] if particular["gradients"] else []))),
        "precision": precision,
        "cotangent": seeding.__name__,
        "stage": contract.stage,
        "compiler": compiler,
        "own_backend": _OWN_BACKENDS.get(case.backend),
        "imports": list(map(find.loading, case.imports)),
    }


def _applier(each: Pass, finder: str, is_kernel: bool) -> str:
    """An expression for a function that applies the pass."""
    if isinstance(each.named, Target):
        return f"as_pass({finder}).{'on_kernel' if is_kernel else 'with_neighbours'}"
    built = finder + "()" * inspect.isclass(each.named)
    return built if is_kernel else f"functools.partial(call_pass, {built}, {bool(each.takes_module)})"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("magi_fuzz.corpus"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(literal=literal, comment=_comment)
    return environment


def repro_script(suspect: Suspect, root: Path, script: Path, timeout: float, memory: int) -> str:
    case, failure, program = suspect.case, suspect.failure, suspect.case.program
    passes = [load_pass(spec, root) for spec in case.target.passes]
    find = _Finder(root, script)
    appliers = [_applier(each, find(each.spec), isinstance(program, Launch)) for each in passes]
    if isinstance(program, Launch):
        template, particular = "kernel.py.jinja", _for_kernel(program, case)
    else:
        template, particular = "program.py.jinja", _for_program(case, passes, find)
    return (
        _templates()
        .get_template(template)
        .render(
            particular,
            case=case,
            failure=failure,
            difference=failure.difference,
            kind=failure.difference.symptom or failure.kind,
            is_kernel=isinstance(program, Launch),
            passes=appliers,
            variables=find.variables,
            targets=[find(each.spec) for each in passes if isinstance(each.named, Target)],
            built_in=any(":" not in each.spec for each in passes),
            loads=isinstance(program, ProgramFile)
            or ":" in "".join((*case.target.passes, case.backend, *case.imports)),
            seconds=timeout if failure.phase is Phase.PASS else timeout + 130,
            memory=memory,
            in_pass=failure.phase is Phase.PASS,
        )
    )
