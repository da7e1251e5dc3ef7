"""The commands that work on saved cases."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from magi_fuzz.cli import options
from magi_fuzz.cli.options import option, settings_of
from magi_fuzz.corpus import store
from magi_fuzz.corpus.format import STATUSES
from magi_fuzz.errors import UsageError
from magi_fuzz.fields import one_of
from magi_fuzz.findings import replay as replaying
from magi_fuzz.findings.merging import merge_cases
from magi_fuzz.oracles.kinds import checked_kind
from magi_fuzz.report import cases as case_report
from magi_fuzz.report import history, jobs, listing
from magi_fuzz.report.markdown import issue_text
from magi_fuzz.report.page import page
from magi_fuzz.report.terminal import errors, plural, say, shown
from magi_fuzz.settings import Settings


def _replayed(files: list[Path], settings: Settings) -> list[replaying.Replayed]:
    results = []
    with replaying.Replayer(settings) as replayer:
        replayer.check_device()
        for path in files:
            results.append(result := replayer.replay(path))
            if result.saved and result.confirmed_on:
                store.write_case(path, replace(result.saved, confirmed_on=result.confirmed_on))
            case_report.print_replayed(result)
            if result.saved and result.state == "failed":
                say(f"\n{case_report.program_and_results(result.saved)}\n\n", indent=4)
    return results


def replay(
    paths: Annotated[list[Path] | None, typer.Argument(help="Cases or folders. Default: the whole corpus.")] = None,
    fail_on: options.FailOn = None,
    assume: options.Assume = None,
    waive: options.Waive = None,
    device: options.Device = None,
    timeout: options.Timeout = None,
    memory: options.Memory = None,
    corpus: options.Corpus = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    allow_empty: Annotated[
        bool, option("--allow-empty", None, "Exit 0 if there is no corpus yet, or every case is skipped.")
    ] = False,
) -> None:
    """Run saved cases."""
    # Only as flags, since the files that pyproject.toml names hold the last run's results.
    outputs = Path(junit) if junit else None, Path(markdown) if markdown else None
    try:
        limits = {"device": device, "timeout": timeout, "memory": memory}
        settings = settings_of(fail_on=fail_on, assume=assume, waive=waive, corpus=corpus, **limits)
        files = store.case_files(paths) if paths else _files_in(settings.corpus, corpus is not None or not allow_empty)
        results = _replayed(files, settings)
    except UsageError as error:  # the last replay's results must not stand for this one's
        jobs.write(jobs.of_replay([replaying.Replayed(Path("replay"), "error", str(error))]), *outputs)
        raise
    say((job := jobs.of_replay(results)).headline, "bold")
    jobs.write(job, *outputs)
    is_empty = all(result.state == "skipped" for result in results)
    raise typer.Exit(0 if allow_empty and is_empty else replaying.exit_code(results))


def show(
    case: options.Case,
    issue: Annotated[bool, option("--issue", None, "Print Markdown for PyTorch's tracker. Nothing is filed.")] = False,
    corpus: options.Corpus = None,
) -> None:
    """Print a case: its program, the graph before and after, the generated kernels and the difference."""
    settings = settings_of(corpus=corpus)
    with replaying.Replayer(settings) as replayer:
        result = replayer.replay(store.find_case(case, settings.corpus), explain=True)
        if issue:
            say(issue_text(replayer.evidence(result)))
            return
    if result.saved is not None:
        case_report.print_explained(result, settings.root)
    if result.state == "error":
        raise UsageError(result.message)


def mark(
    case: options.Case,
    status: Annotated[str, typer.Argument(help="new, known, fixed or ignored.")],
    note: Annotated[str | None, option("--note", "TEXT", "Replace the case's note.")] = None,
    corpus: options.Corpus = None,
) -> None:
    """Set a case's status."""
    status = one_of(status, STATUSES, "the status")
    path = store.find_case(case, settings_of(corpus=corpus).corpus)
    saved = store.read_case(path)
    store.write_case(path, replace(saved, status=status, note=saved.note if note is None else note))
    say(f"{shown(path)} is now {status}.")


def _files_in(corpus: Path, must_exist: bool) -> list[Path]:
    """Until something is found, a project has no corpus folder."""
    return store.case_files([corpus]) if must_exist or corpus.exists() else []


def _complain(problems: list[str]) -> None:
    for problem in problems:
        say(f"error: {problem}", "red", to=errors)
    raise typer.Exit(2 if problems else 0)


def list_(
    status: Annotated[list[str] | None, option("--status", "S", "Only cases with this status. Repeatable.")] = None,
    kind: Annotated[list[str] | None, option("--kind", "K", "Only cases of this kind. Repeatable.")] = None,
    corpus: options.Corpus = None,
    json_: Annotated[Path | None, option("--json", "FILE", "Write the list here, and not as a table.")] = None,
) -> None:
    """List saved cases, the most urgent first. Nothing is run."""
    statuses = [one_of(each, STATUSES, "--status") for each in status or STATUSES]
    kinds = [checked_kind(each, "--kind") for each in kind or ()]
    settings = settings_of(corpus=corpus)
    cases, problems = store.read_cases(_files_in(settings.corpus, corpus is not None))
    cases = {path: each for path, each in listing.by_urgency(cases).items() if each.status in statuses}
    cases = {path: each for path, each in cases.items() if not kinds or each.kind in kinds}
    if json_:
        entries = [listing.as_json(saved, path, settings.root) for path, saved in cases.items()]
        store.write_whole(json_, json.dumps(entries, indent=2) + "\n")
    else:
        listing.print_table(list(cases.values()))
    _complain(problems)


def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Other corpus folders, or cases.")],
    corpus: options.Corpus = None,
    device: options.Device = None,
    timeout: options.Timeout = None,
) -> None:
    """Copy in the cases whose faults the corpus lacks. The sources are left as they are."""
    settings = settings_of(corpus=corpus, device=device, timeout=timeout)
    cases, problems = store.read_cases(store.case_files(sources))
    counts: Counter[bool] = Counter()
    for merged in merge_cases(cases, settings, problems):
        counts[merged.is_added] += 1
        if merged.is_added or merged.remark:
            outcome = "added as" if merged.is_added else "the same fault as"
            say(f"{shown(merged.source)}: {outcome} {shown(merged.path)}; {merged.remark}".removesuffix("; "))
    say(f"{plural(counts[True], 'case')} added, {counts[False]:,} already there.", "bold")
    _complain(problems)


def report(
    summaries: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[SUMMARY.json]...", help="From --json. Default: the runs in the search cache."),
    ] = None,
    out: Annotated[Path, option("--out", "FILE", "Default: magi-fuzz-report.html")] = Path("magi-fuzz-report.html"),
    budget: Annotated[str, option("--budget", "T", "For replaying cases, to draw their graphs. Default: 60s")] = "60s",
    corpus: options.Corpus = None,
    cache: options.Cache = None,
    device: options.Device = None,
    timeout: options.Timeout = None,
) -> None:
    """Write one HTML page, which works offline, about the corpus and the runs so far."""
    settings = settings_of(budget=budget, corpus=corpus, cache=cache, device=device, timeout=timeout)
    runs = history.read(summaries) if summaries else history.remembered(settings)
    cases, problems = store.read_cases(_files_in(settings.corpus, corpus is not None))
    store.write_whole(out, page(listing.by_urgency(cases), problems, runs, settings))
    say(f"Wrote {shown(out)}: {plural(len(cases), 'case')} and {plural(len(runs), 'run')}.")
    _complain(problems)
