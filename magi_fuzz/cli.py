"""The `magi-fuzz` command. It parses, calls and prints; torch is only ever imported by the workers."""

import itertools
import json
import signal
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from magi_fuzz import __version__
from magi_fuzz.campaign import doctor as checkup
from magi_fuzz.campaign import replay as replaying
from magi_fuzz.campaign.run import run as run_campaign
from magi_fuzz.corpus import store
from magi_fuzz.corpus.format import STATUSES
from magi_fuzz.errors import UsageError, classified
from magi_fuzz.program.fields import one_of, plain_name
from magi_fuzz.report import cases as case_report
from magi_fuzz.report import summary
from magi_fuzz.report.issue import issue_text
from magi_fuzz.report.status import Status
from magi_fuzz.report.terminal import errors, say, shown
from magi_fuzz.settings import Settings, load_settings

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
corpus_app = typer.Typer(no_args_is_help=True, help="Manage saved cases.")
app.add_typer(corpus_app, name="corpus")


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


CorpusOption = Annotated[str | None, _option("--corpus", "DIR", "The corpus folder. Default: corpus/")]
DeviceOption = Annotated[str | None, _option("--device", "D", "auto (the default), cpu, cuda or cuda:N.")]
MemoryOption = Annotated[str | None, _option("--memory", "SIZE", "The most that one worker may hold. Default: 4G")]
JunitOption = Annotated[str | None, _option("--junit", "FILE", "Write JUnit XML here.")]
TimeoutOption = Annotated[str | None, _option("--timeout", "T", "How long one case may take. Default: 10s")]
FailOnOption = Annotated[
    list[str] | None, _option("--fail-on", "WHAT", "Also fail on compiler or signed-zero findings.")
]
PassOption = Annotated[
    list[str] | None,
    _option("--pass", "SPEC", "A built-in name, package.module:attr or path/file.py:attr. Repeatable."),
]
PipelineOption = Annotated[
    list[str] | None, _option("--pipeline", "A,B", "Several passes in order, as one target. Repeatable.")
]
NoPassOption = Annotated[bool, _option("--no-pass", None, "Test the compiler itself.")]
StageOption = Annotated[
    str | None,
    _option(
        "--stage", "S", "The graphs that the pass expects: dynamo, aten, pre-grad, joint, post-grad, export, kernel."
    ),
]
BudgetOption = Annotated[str | None, _option("--budget", "T", "Wall time: 90, 10m, 1h30m. Default: 60s")]
BackendOption = Annotated[
    str | None,
    _option(
        "--backend",
        "B",
        "eager, aot-eager, inductor, emulated-gpu, triton, torchscript-onednn or module:attr. "
        "Default: inductor on a GPU, else emulated-gpu.",
    ),
]
NoShrinkOption = Annotated[bool, _option("--no-shrink", None, "Save failing cases as they are.")]
JsonOption = Annotated[str | None, _option("--json", "FILE", "Write the summary here.")]
CaseArgument = Annotated[str, typer.Argument(metavar="CASE", help="A case file, or a case's id.")]


def _settings(**flags: Any) -> Settings:
    return load_settings({plain_name(name.rstrip("_")): value for name, value in flags.items()})


def _print_version(asked: bool) -> None:
    if asked:
        say(f"magi-fuzz {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fuzz a PyTorch compiler pass, and get a counterexample of a few lines."""


def _conduct(settings: Settings) -> None:
    with Status() as status:
        progress = run_campaign(settings, status)
    if settings.file is None or progress.error is None:
        summary.print_summary(progress)
    if settings.json:
        store.write_whole(settings.json, json.dumps(summary.as_json(progress), indent=2) + "\n")
    if progress.error is not None and not progress.interrupted:
        raise progress.error
    raise typer.Exit(progress.exit_code)


@app.command()
def run(
    pass_: PassOption = None,
    pipeline: PipelineOption = None,
    no_pass: NoPassOption = False,
    stage: StageOption = None,
    example: Annotated[
        list[str] | None, _option("--example", "FILE.py", "A program file to start from and vary. Repeatable.")
    ] = None,
    budget: BudgetOption = None,
    cases: Annotated[int | None, _option("--cases", "N", "Stop after N cases, with no default budget.")] = None,
    backend: BackendOption = None,
    device: DeviceOption = None,
    seed: Annotated[int | None, _option("--seed", "N", "Default: a fresh one.")] = None,
    workers: Annotated[int | None, _option("--workers", "N", "Default: one for each core, up to 8.")] = None,
    cluster: Annotated[str | None, _option("--cluster", "ADDRESS", "Run on this Dask scheduler's workers.")] = None,
    timeout: TimeoutOption = None,
    memory: MemoryOption = None,
    max_findings: Annotated[int | None, _option("--max-findings", "N", "Stop after N that fail the run.")] = None,
    no_shrink: NoShrinkOption = False,
    fail_on: FailOnOption = None,
    cache: Annotated[str | None, _option("--cache", "DIR", "The search cache. Default: .magi-fuzz/")] = None,
    no_cache: Annotated[bool, _option("--no-cache", None, "Neither read nor write the search cache.")] = False,
    corpus: CorpusOption = None,
    json_: JsonOption = None,
) -> None:
    """Fuzz until the budget ends; shrink and save what is found."""
    _conduct(_settings(**locals()))


@app.command()
def check(
    file: Annotated[str, typer.Argument(metavar="FILE.py", help="It defines program and example_inputs.")],
    pass_: PassOption = None,
    pipeline: PipelineOption = None,
    no_pass: NoPassOption = False,
    stage: StageOption = None,
    budget: BudgetOption = None,
    backend: BackendOption = None,
    device: DeviceOption = None,
    timeout: TimeoutOption = None,
    memory: MemoryOption = None,
    no_shrink: NoShrinkOption = False,
    fail_on: FailOnOption = None,
    corpus: CorpusOption = None,
    json_: JsonOption = None,
    # One file needs no search, but a script may give both commands the same flags.
    seed: Annotated[int | None, typer.Option(hidden=True)] = None,
    workers: Annotated[int | None, typer.Option(hidden=True)] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", hidden=True)] = False,
) -> None:
    """Judge one program file, with a pass or without; shrink and save it if it fails."""
    _conduct(_settings(**locals()))


@app.command()
def replay(
    paths: Annotated[list[Path] | None, typer.Argument(help="Cases or folders. Default: the whole corpus.")] = None,
    fail_on: FailOnOption = None,
    device: DeviceOption = None,
    timeout: TimeoutOption = None,
    memory: MemoryOption = None,
    corpus: CorpusOption = None,
) -> None:
    """Run saved cases."""
    settings = _settings(fail_on=fail_on, device=device, timeout=timeout, memory=memory, corpus=corpus)
    results = []
    with replaying.Replayer(settings) as replayer:
        files = store.case_files(paths or [settings.corpus])
        replayer.check_device()
        for path in files:
            results.append(result := replayer.replay(path))
            if result.saved and result.confirmed_on:
                store.write_case(path, replace(result.saved, confirmed_on=result.confirmed_on))
            case_report.print_replayed(result)
            if result.saved and result.state == "failed":
                say(f"\n{case_report.program_and_results(result.saved)}\n\n", indent=4)
    counts = Counter(result.state for result in results)
    say(", ".join(f"{count} {state}" for state, count in counts.items()) or "There are no cases to replay.", "bold")
    raise typer.Exit(replaying.exit_code(results))


@app.command()
def show(
    case: CaseArgument,
    issue: Annotated[bool, _option("--issue", None, "Print Markdown for PyTorch's tracker. Nothing is filed.")] = False,
    corpus: CorpusOption = None,
) -> None:
    """Print a case: its program, the graph before and after, the generated kernels and the difference."""
    settings = _settings(corpus=corpus)
    with replaying.Replayer(settings) as replayer:
        result = replayer.replay(store.find_case(case, settings.corpus), explain=True)
        if issue:
            say(issue_text(replayer.evidence(result)))
            return
    if result.saved is not None:
        case_report.print_explained(result)
    if result.state == "error":
        raise UsageError(result.message)


@corpus_app.command()
def mark(
    case: CaseArgument,
    status: Annotated[str, typer.Argument(help="new, known, fixed or ignored.")],
    note: Annotated[str | None, _option("--note", "TEXT", "Replace the case's note.")] = None,
    corpus: CorpusOption = None,
) -> None:
    """Set a case's status."""
    status = one_of(plain_name(status), STATUSES, "the status")
    path = store.find_case(case, _settings(corpus=corpus).corpus)
    saved = store.read_case(path)
    store.write_case(path, replace(saved, status=status, note=saved.note if note is None else note))
    say(f"{shown(path)} is now {status}.")


@app.command()
def doctor() -> None:
    """Say which devices, backends and targets work here, and how to fix the rest."""
    for section, checks in itertools.groupby(checkup.examine(_settings()), lambda check: check.section):
        say(section, "bold")
        for check in checks:
            say(f"{check.name:25} {check.state}", "" if check.works else "yellow", indent=2)


def _interrupt(*_: object) -> None:
    """Only once, so that a second Ctrl-C cannot cost the summary."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    # One that is ignored stays so, as under nohup.
    earlier = {n: signal.signal(n, _interrupt) for n in _STOPPING if signal.getsignal(n) != signal.SIG_IGN}
    try:
        app()
    except Exception as error:
        if isinstance(found := classified(error), UsageError):
            say(f"error: {found}", "red", to=errors)
        else:
            say(f"{found}\nerror: this is a fault in magi-fuzz itself, not in your pass.", "red", to=errors)
        sys.exit(2)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
