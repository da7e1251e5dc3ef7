"""Writes the stand-alone script that reproduces a finding.

A domain's template has the program, and extends a subject's, which has the rest. A template may import anything of
magi-fuzz's, of which the script then gets a copy. Functions and imports that the script does not use are left out.
"""

from __future__ import annotations

import inspect
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from magi_fuzz.backends.registry import find_backend
from magi_fuzz.corpus.format import layout
from magi_fuzz.corpus.standalone import Copier, is_ours
from magi_fuzz.errors import UsageError
from magi_fuzz.oracles.behaviour import comparisons_for
from magi_fuzz.program.modules.source import ModuleSource, program_source
from magi_fuzz.program.printer import literal
from magi_fuzz.targets.loading import load_pass
from magi_fuzz.targets.spec import locate
from magi_fuzz.trial.contract import contract_of
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Phase, Suspect


def _comment(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)[:116].rstrip()


_TEMPLATES = jinja2.Environment(
    # A template from outside is named by its absolute path.
    loader=jinja2.FunctionLoader(lambda name: (Path(__file__).with_name("templates") / name).read_text("utf-8")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(literal=literal, comment=_comment, layout=layout, program_source=program_source)
_TEMPLATES.globals.update(is_class=inspect.isclass, Phase=Phase, ModuleSource=ModuleSource)


def _path_to(root: Path, script: Path, file: Path | str) -> str:
    """From the script's folder. It holds in any checkout that has both files."""
    inside = (root / file).is_relative_to(root) and script.is_relative_to(root)
    return repr(os.path.relpath(root / file, script.parent) if inside else str(root / file))


def _code_for(root: Path, script: Path, spec: str, built_in: str = "{!r}") -> str:
    """For what a spec names, or with no attribute for its module."""
    path = partial(_path_to, root, script)
    if ":" not in spec:
        return built_in.format(spec)
    location = locate(spec, root)
    if location.attribute and not all(map(str.isidentifier, location.attribute.split("."))):
        raise UsageError(f"{spec} does not end in a Python name")
    module = path(location.module) if isinstance(location.module, Path) else repr(location.module)
    folders = ", ".join(dict.fromkeys(map(path, (location.folder, root))))
    return f"load({module}, {folders}).{location.attribute}".removesuffix(".")


def _written(facts: dict[str, Any], copier: Copier) -> str:
    def at_stage(method: str) -> str:
        """A stage from outside may be written in any way, and so is not copied. The pass's file registers it."""
        stage = facts["contract"].stage
        return (
            copier.use(getattr(stage, method)) if is_ours(stage.__module__) else f"find_stage({stage.name!r}).{method}"
        )

    compared = [copier.use(each) for each in facts["comparisons"]]
    # These go before `main`, and all later copies after the script's own functions.
    early, copier.definitions = [f"{each}\n\n\n" for each in copier.definitions.values()], {}
    body = _TEMPLATES.get_template(facts["case"].domain.template).render(facts, at_stage=at_stage, compared=compared)
    # A line whose condition does not hold is left with its indentation alone.
    body = re.sub(r"\n\n+(?=\S)", "\n\n\n", copier.resolved(re.sub(r"(?m)^ +\n", "", body)).strip())
    opening, middle, ending = re.split(r"(?m)^(?=def main\(|if __name__)", body)
    body = "".join([opening, *early, middle, *(f"{each}\n\n\n" for each in copier.definitions.values()), ending])
    return _TEMPLATES.get_template("frame.py.jinja").render(facts, body=body, imports=copier.imports)


def repro_script(suspect: Suspect, root: Path, script: Path, timeout: float, memory: int) -> str:
    case, failure, difference = suspect.case, suspect.failure, suspect.failure.difference
    passes = [load_pass(spec, root) for spec in case.target.passes]
    contract, kind = contract_of(passes, case.target.stage, case.scope), difference.symptom or failure.kind
    is_compiled = case.is_compiled and not (passes and failure.phase is Phase.REWRITTEN)
    facts = {"case": case, "failure": failure, "difference": difference, "kind": kind, "contract": contract}
    facts |= {"passes": passes, "root": root, "timeout": timeout, "memory": memory}
    facts |= {
        "comparisons": comparisons_for(difference, contract.waived),
        # A process that died has not said at which call.
        "program": case.program if failure.is_death else case.domain.up_to_call(case.program, failure.call),
        "subject": Judge(root).subject(case.target),
        "backend": find_backend(case.backend, root) if is_compiled else None,
        "code_for": partial(_code_for, root, script),
        "path_to": partial(_path_to, root, script),
    }
    # A method is copied once the script names it, and may then name others.
    attributes: set[str] = set()
    while not (named := set(re.findall(r"\.(\w+)", text := _written(facts, Copier(attributes))))) <= attributes:
        attributes |= named
    return text
