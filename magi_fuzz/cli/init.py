"""The command that sets a project up."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from magi_fuzz.cli import options
from magi_fuzz.cli.options import option, settings_of
from magi_fuzz.corpus.store import require_writable
from magi_fuzz.errors import UsageError
from magi_fuzz.report.terminal import say, shown
from magi_fuzz.scaffold import requirement, workflows
from magi_fuzz.scaffold.project import Project, table_lines, table_to_append
from magi_fuzz.settings import Settings
from magi_fuzz.workers.local import LocalHost
from magi_fuzz.workers.messages import Plan


def _plan(settings: Settings) -> Plan:
    """Raises UsageError for whatever would keep a run from starting in another checkout."""
    for name in (*settings.specs, *settings.examples, settings.backend or ""):
        if os.path.isabs(name):
            raise UsageError(f"{name} is outside {settings.root}, so a checkout of the project would not have it")
    with LocalHost(settings.root, settings.memory) as host, host.worker() as worker:
        return worker.plan(replace(settings, device="auto"))


def _write(path: Path, text: str, mode: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", newline="") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _settings_to_use(project: Project, asked: Settings, configured: Settings) -> Settings:
    """What the workflows will run with. With no pass in the table they would test only the built-in ones."""
    if not project.is_configured:
        if not asked.specs:
            raise UsageError("say which pass to fuzz, as in: magi-fuzz init --pass path/file.py:attr")
        if project.packages_every_folder and asked.corpus == project.root / "corpus" and not asked.corpus.exists():
            return replace(asked, corpus=project.root / "tests" / "corpus")
        return asked
    if not (configured.specs or configured.no_pass):
        wanted = table_lines(asked) if asked.specs else ['pass = ["path/file.py:attr"]']
        raise UsageError(
            f"[tool.magi-fuzz] in {shown(project.pyproject)} names no pass, and init changes nothing that is there. "
            "Add this to it, and run init again:\n" + "\n".join(wanted)
        )
    return configured


def init(
    pass_: options.Pass = None,
    pipeline: options.Pipeline = None,
    stage: options.Stage = None,
    example: options.Example = None,
    backend: options.Backend = None,
    corpus: options.Corpus = None,
    budget: Annotated[str, option("--budget", "T", "How long to fuzz each night. Default: 1h")] = "1h",
    install: options.Install = None,
) -> None:
    """Write [tool.magi-fuzz], a pull-request workflow and a nightly GPU workflow. Nothing is overwritten."""
    asked = settings_of(
        pass_=pass_, pipeline=pipeline, stage=stage, example=example, backend=backend, corpus=corpus, budget=budget
    )
    project = Project.at(asked.root)
    settings = _settings_to_use(project, asked, settings_of())

    # Everything that can be wrong comes before the first write.
    addition = "" if project.is_configured else table_to_append(project, settings)
    paths = workflows.paths(project)
    missing = [name for name, path in paths.items() if not os.path.lexists(path)]
    source = requirement.find(project, install) if missing else requirement.Requirement(None)
    texts = {paths[name]: workflows.render(name, project, settings, source, budget) for name in missing}
    for path in texts:
        require_writable(path.parent, "the workflows")
    plan = _plan(settings)

    if addition:
        _write(project.pyproject, addition, "a")
        say(f"Wrote [tool.magi-fuzz] in {shown(project.pyproject)}.")
    else:
        say(f"Left [tool.magi-fuzz] in {shown(project.pyproject)} alone.")
        if unused := [line for line in table_lines(asked) if line not in table_lines(settings)]:
            say("It differs from the flags. To use them, edit it to have:\n" + "\n".join(unused), "yellow")
    for path in paths.values():
        if path in texts:
            _write(path, texts[path], "x")
        say(f"Wrote {shown(path)}." if path in texts else f"Left {shown(path)} alone.")
    say(f"\n`magi-fuzz run` now fuzzes {', '.join(map(str, plan.targets))}, and saves to {shown(settings.corpus)}.")
    for note in plan.notes:
        say(note, "yellow")
    if texts:
        say(f"The workflows install {source.argument or 'magi-fuzz as a dependency of the project'}")
    if source.is_local:
        say(
            "Only this machine has that. Before you push, put in its place one that the runners can reach, "
            f"such as {requirement.EXAMPLE}.",
            "yellow",
        )
    if paths["nightly"] in texts:
        say("The nightly one needs a runner labelled self-hosted, linux and gpu.")
