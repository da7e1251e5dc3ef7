"""The commands that look for faults."""

import contextlib
import inspect
import itertools
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import typer

from magi_fuzz.backends.registry import EAGER
from magi_fuzz.campaign import doctor as checkup
from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.run import run as run_campaign
from magi_fuzz.cli import options
from magi_fuzz.cli.options import as_typed, option, settings_of
from magi_fuzz.corpus import store
from magi_fuzz.errors import UsageError, classified
from magi_fuzz.report import history, jobs, summary
from magi_fuzz.report.status import Status
from magi_fuzz.report.terminal import say
from magi_fuzz.settings import Settings, load_outputs


def _write_results(progress: Progress) -> None:
    settings, document = progress.settings, summary.as_json(progress)
    if settings.json:
        store.write_whole(settings.json, json.dumps(document, indent=2) + "\n")
    jobs.write(jobs.of_run(progress), settings.junit, settings.markdown)
    if settings.cache and (progress.plan or settings.cache.is_dir()):
        history.remember(settings.cache, document)


def _for_guards(settings: Settings) -> Settings:
    if settings.no_pass:
        raise UsageError("`guards` tests the conditions of a pass, and so cannot be used with --no-pass")
    # A guard shows in the pass lane, so a compiler is used only if one is asked for.
    return replace(settings, guards=True, backend=settings.backend or EAGER)


def _run(flags: dict[str, Any], adjusted: Callable[[Settings], Settings]) -> Progress:
    try:
        with Status() as status:
            return run_campaign(adjusted(settings_of(**flags)), status)
    except Exception as error:  # last night's results must not stand for this run's
        with contextlib.suppress(UsageError):
            _write_results(Progress(load_outputs(as_typed(flags)), error=classified(error)))
        raise


def _conduct(flags: dict[str, Any], adjusted: Callable[[Settings], Settings] = lambda settings: settings) -> None:
    progress = _run(flags, adjusted)
    settings = progress.settings
    try:
        if settings.file is None or progress.error is None or progress.index.met:
            summary.print_summary(progress)
    finally:  # the terminal may be gone
        _write_results(progress)
    if progress.error is not None and not progress.interrupted:
        raise progress.error
    raise typer.Exit(progress.exit_code)


def run(
    pass_: options.Pass = None,
    pipeline: options.Pipeline = None,
    no_pass: options.NoPass = False,
    stage: options.Stage = None,
    example: options.Example = None,
    budget: options.Budget = None,
    cases: Annotated[int | None, option("--cases", "N", "Stop after N cases, with no default budget.")] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    seed: Annotated[int | None, option("--seed", "N", "Default: a fresh one.")] = None,
    workers: Annotated[int | None, option("--workers", "N", "Default: one for each core, up to 8.")] = None,
    cluster: Annotated[str | None, option("--cluster", "ADDRESS", "Run on this Dask scheduler's workers.")] = None,
    timeout: options.Timeout = None,
    memory: options.Memory = None,
    max_findings: Annotated[int | None, option("--max-findings", "N", "Stop after N that fail the run.")] = None,
    no_shrink: options.NoShrink = False,
    fail_on: options.FailOn = None,
    assume: options.Assume = None,
    waive: options.Waive = None,
    cache: options.Cache = None,
    no_cache: Annotated[bool, option("--no-cache", None, "Neither read nor write the search cache.")] = False,
    corpus: options.Corpus = None,
    json_: options.Json = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
) -> None:
    """Fuzz until the budget ends; shrink and save what is found."""
    _conduct(locals())


def guards(**flags: Any) -> None:
    """Force each condition of a pass off, and look for a program that needs it. Save those as a regression suite."""
    _conduct(flags, _for_guards)


_NO_SAVE = Annotated[bool, option("--no-save", None, "Do not save the proofs in the corpus.")]
# It takes the flags of `run`, and one more.
guards.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        *inspect.signature(run).parameters.values(),
        inspect.Parameter("no_save", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_NO_SAVE),
    ]
)
guards.__annotations__ = run.__annotations__ | {"no_save": _NO_SAVE}


def check(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py", help="A script that calls torch.compile, or a file with program and example_inputs."
        ),
    ],
    pass_: options.Pass = None,
    pipeline: options.Pipeline = None,
    no_pass: options.NoPass = False,
    stage: options.Stage = None,
    budget: options.Budget = None,
    backend: options.Backend = None,
    device: options.Device = None,
    timeout: options.Timeout = None,
    memory: options.Memory = None,
    no_shrink: options.NoShrink = False,
    fail_on: options.FailOn = None,
    assume: options.Assume = None,
    waive: options.Waive = None,
    corpus: options.Corpus = None,
    json_: options.Json = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    fullgraph: Annotated[bool, option("--fullgraph", None, "A graph break or a refusal is a finding.")] = False,
    # One file needs no search, but a script may give both commands the same flags.
    seed: Annotated[int | None, typer.Option(hidden=True)] = None,
    workers: Annotated[int | None, typer.Option(hidden=True)] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", hidden=True)] = False,
) -> None:
    """Judge one program file, with a pass or without; shrink and save it if it fails."""
    _conduct(locals())


def doctor() -> None:
    """Say which devices, backends and targets work here, and how to fix the rest."""
    for section, checks in itertools.groupby(checkup.examine(settings_of()), lambda check: check.section):
        say(section, "bold")
        for check in checks:
            say(f"{check.name:25} {check.state}", "" if check.works else "yellow", indent=2)
