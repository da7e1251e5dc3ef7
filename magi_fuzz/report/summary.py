"""The end of a run, for people and for scripts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.findings.index import Finding
from magi_fuzz.findings.leftovers import as_saved
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.report import guards, listing, why
from magi_fuzz.report.cases import program_and_results, sentence
from magi_fuzz.report.terminal import plural, quoted, say
from magi_fuzz.targets.reached import Silence, SourceFile
from magi_fuzz.targets.spec import portable
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Suspect, TargetName

SUMMARY_FORMAT = 1
_MOST_FILES, _MOST_SPANS, _MOST_REASONS = 4, 16, 3
_MOST_SILENCES, _MOST_GRAPH_LINES = 3, 40
_COUNTS = ("cases", "fired", "compiled", "decided", "undecided", "refused", "invalid", "unbuilt")
_STATUS_WORDS = {"new": "already in the corpus", "fixed": "a regression: it was marked fixed"}


def _finding_entry(finding: Finding, progress: Progress) -> dict[str, Any]:
    assert finding.suspect is not None
    return listing.as_json(finding.saved, finding.path, progress.settings.root) | {
        **why.as_json(finding.suspect, progress.settings.root),
        "new": finding.new,
        "hits": finding.hits,
        "found_after": round(finding.found_after, 1),
        "fails_run": finding.fails_run,
        "cut_short": finding.cut_short,
        "repro_exit_code": finding.script_exit_code,
    }


def _sources(progress: Progress) -> dict[str, Any]:
    return {
        portable(Path(file), progress.settings.root): {
            "sha256": source.sha256,
            "lines": len(source.lines),
            "unreached": sorted(source.unreached),
        }
        for file, source in progress.sources.items()
    }


def _unreached(files: Mapping[str, SourceFile], progress: Progress) -> dict[str, list[int]]:
    lines = {name: sorted(files[name].unreached) for name in files}
    return {portable(Path(name), progress.settings.root): each for name, each in lines.items() if each}


def _silence_entry(silence: Silence, progress: Progress) -> dict[str, Any]:
    conditions = [
        {
            "line": f"{portable(Path(each.file), progress.settings.root)}:{each.line}",
            "text": each.text,
            "outcome": each.outcome,
        }
        for each in silence.conditions
    ]
    return {"example": silence.example, "graphs": list(silence.graphs), "conditions": conditions}


def _counted(tally: Tally) -> dict[str, Any]:
    return {name: getattr(tally, name) for name in _COUNTS} | {"reasons": dict(tally.reasons.most_common(20))}


def as_json(progress: Progress) -> dict[str, Any]:
    total, plan, flaky = progress.total, progress.plan, list(progress.index.flaky.values())
    exit_code = progress.exit_code  # first, since it gives every target a tally
    return {
        "format": SUMMARY_FORMAT,
        "seed": progress.settings.seed,
        "started": progress.date.isoformat(timespec="seconds"),
        "seconds": round(progress.seconds, 1),
        **_counted(total),
        "unconfirmed": sum(each.count for each in flaky) + len(progress.unconfirmed),
        "exit_code": exit_code,
        "backend": plan and plan.backend,
        "devices": list(plan.devices) if plan else [],
        "versions": dict(plan.versions) if plan else {},
        "targets": [
            {
                "target": target.name,
                "stage": target.stage,
                **_counted(tally),
                "unreached": _unreached(progress.files[target], progress),
                "silent_examples": [_silence_entry(each, progress) for each in progress.silences[target].values()],
            }
            for target, tally in progress.tallies.items()
        ],
        "findings": [_finding_entry(finding, progress) for finding in progress.index.met],
        "flaky": [
            {"target": each.target.name, "kind": each.kind, "title": each.title, "hits": each.count} for each in flaky
        ],
        **({"guards": guards.as_json(progress)} if progress.settings.guards else {}),
        "sources": _sources(progress),
        "timeline": list(map(asdict, progress.timeline)),
        "error": progress.error and str(progress.error),
    }


def heading(finding: Finding) -> str:
    saved = finding.saved
    age = "new" if finding.new and saved.status == "new" else _STATUS_WORDS.get(saved.status, saved.status)
    asides = [age, plural(finding.hits, "hit"), *(["its shrinking was cut short"] if finding.cut_short else [])]
    return f"{saved.kind} {saved.id} ({'; '.join(asides)})"


def script_doubt(finding: Finding) -> str:
    if not finding.new or finding.unsaved or finding.script_exit_code == 1:
        return ""
    if finding.script_exit_code is None:
        return "The run ended before its repro script could be tried."
    return f"Its repro script does not fail: it exits {finding.script_exit_code}. Use the command above."


def reasons(finding: Finding, progress: Progress) -> str:
    return why.text(finding.suspect.failure if finding.suspect else None, progress.settings.root)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Those that need no assumption first, and then the gravest."""
    return sorted(findings, key=lambda each: (bool(why.needs(each.suspect)), why.gravity(each.saved.kind)))


def _print_finding(finding: Finding, progress: Progress) -> None:
    saved = finding.saved
    say(f"\n{heading(finding)}", "bold red" if finding.fails_run else "bold")
    say(sentence(saved), indent=2)
    say()
    say(program_and_results(saved), indent=4)
    say()
    if text := reasons(finding, progress):
        say(f"{text}\n\n", indent=2)
    if finding.unsaved:
        say("It could not be saved, so keep this text.", "yellow", indent=2)
    else:
        say(f"magi-fuzz replay {quoted(finding.path)}", "cyan", indent=2)
    if doubt := script_doubt(finding):
        say(doubt, "yellow", indent=2)
    if os.environ.get("GITHUB_ACTIONS") and finding.suspect:
        title, message = f"magi-fuzz: {saved.kind} {saved.id}", f"{sentence(saved)}\n{text}"
        if command := why.annotation(finding.suspect.failure, title, message, finding.fails_run):
            say(command)


def _print_findings(progress: Progress) -> None:
    met = progress.index.met
    acknowledged = [finding for finding in met if finding.saved.status in ("known", "ignored")]
    apart = [finding for finding in met if not finding.fails_run and finding not in acknowledged]
    if apart:
        flags = dict.fromkeys(f.saved.kind if KINDS[f.saved.kind].is_excused else "compiler" for f in apart)
        say(f"\nListed apart. These fail the run only with --fail-on {','.join(flags)}.", "yellow")
    for finding in apart:
        _print_finding(finding, progress)
    failing = in_order(finding for finding in met if finding.fails_run)
    for has_needs, group in groupby(failing, lambda each: bool(why.needs(each.suspect))):
        if has_needs:
            say("\nThese need programs that the pass may not be meant for. They still fail the run.", "red")
        elif apart:
            say("\nThese fail the run.", "red")
        for finding in group:
            _print_finding(finding, progress)
    if acknowledged:
        say("\nMet again, and already acknowledged:")
    for finding in acknowledged:
        say(f"{finding.saved.status}: {quoted(finding.path)} ({plural(finding.hits, 'hit')})", indent=2)


def remarks(progress: Progress) -> list[str]:
    disturbed = [
        f"{target.name} changes global state of torch, which is put back: {', '.join(sorted(tally.disturbed))}."
        for target, tally in progress.tallies.items()
        if tally.disturbed
    ]
    if progress.compiles_nothing:
        disturbed.append("Every compile crashed, so no compiled result was tested. See `magi-fuzz doctor`.")
    return list(dict.fromkeys([*progress.notes, *disturbed, *progress.problems]))


def counts(progress: Progress) -> str:
    total = progress.total
    fired = "" if progress.settings.no_pass else f"{total.fired_share}, "
    others = [
        f", {count:,} {words}" for count, words in ((total.invalid, "invalid"), (total.unbuilt, "not built")) if count
    ]
    seed = "" if progress.settings.file else f" (seed {progress.settings.seed})"
    return (
        f"{plural(total.cases, 'case')} in {progress.seconds:.1f} s{seed}: {fired}"
        f"{total.compiled:,} compiled, {total.decided:,} decided, {total.undecided:,} undecided, "
        f"{total.refused:,} refused by torch.compile{''.join(others)}."
    )


def doubts(progress: Progress) -> list[str]:
    """For each target of whose cases over a fifth got no verdict, the commonest reasons."""
    lines = []
    for target, tally in progress.tallies.items():
        if 5 * tally.unjudged > tally.decided + tally.unjudged:
            lines.append(f"{target}: {tally.unjudged:,} of {tally.decided + tally.unjudged:,} got no verdict.")
            lines += [f"  {count:,}: {reason}" for reason, count in tally.reasons.most_common(_MOST_REASONS)]
    return lines


def _print_counts(progress: Progress) -> None:
    index = progress.index
    say(f"\n{counts(progress)}")
    for target, tally in progress.tallies.items() if len(progress.tallies) > 1 else ():
        name = f"all in random orders at {target.stage}" if progress.plan and progress.plan.shuffles(target) else target
        say(f"{name}: {plural(tally.cases, 'case')}, {tally.fired_share}, {tally.decided:,} decided", indent=2)
    if index.flaky:
        say("Flaky: these did not repeat, and so were not saved.")
    for each in index.flaky.values():
        say(f"{each.kind} in {each.target}: {each.title} ({plural(each.count, 'time')})", indent=2)
    for note in remarks(progress):
        say(note, "yellow")


def spans(lines: list[int]) -> str:
    """3-5, 9"""
    runs = [[line for _, line in run] for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(parts[:_MOST_SPANS]) + (f" and {len(parts) - _MOST_SPANS} more" if parts[_MOST_SPANS:] else "")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_FILES]) + (f" and {len(names) - _MOST_FILES} more" if names[_MOST_FILES:] else "")


def _print_unreached(progress: Progress) -> None:
    sources = progress.sources
    most = _MOST_FILES * len({target.passes for target in progress.tallies})
    if files := _unreached(sources, progress):
        say("No case reached these lines, so they were not tested:")
        for file, numbers in list(files.items())[:most]:
            say(f"{file}: {spans(numbers)}", indent=2)
        if others := list(files.values())[most:]:
            lines = plural(sum(map(len, others)), "line")
            say(f"and {lines} in {plural(len(others), 'other file')}, which --json lists", indent=2)
    elif sources and not progress.delegates:
        subject = "backend" if progress.settings.no_pass else "pass"
        names = sorted(portable(Path(file), progress.settings.root) for file in sources)
        say(f"Every line of the {subject} was reached. It lies in {_some(names)}.")
    if progress.delegates:
        say(f"The graph is handed to code whose lines are not followed: {_some(sorted(progress.delegates))}.")


def unconfirmed_text(suspect: Suspect, path: Path | None) -> str:
    kept = f"It is kept in {quoted(path)}, and the next run confirms it first." if path else "Raise --budget."
    return f"The run ended before this could be confirmed. {sentence(as_saved(suspect))} {kept}"


def _print_unconfirmed(progress: Progress) -> None:
    for suspect, path in progress.unconfirmed:
        say(f"\n{unconfirmed_text(suspect, path)}\n\n", "yellow")
        say(program_and_results(as_saved(suspect)), indent=4)


def why_untested(target: TargetName, progress: Progress) -> str:
    tally = progress.tallies[target] if progress.tallies[target].unjudged else progress.tally_of(target.name)
    if not tally.cases:
        remedy = "Raise --cases" if progress.settings.cases else "Starting takes some seconds, so raise --budget"
        return f"no case of {target} was run to its end. {remedy}"
    if tally.is_idle:
        return f"{target.name} {'did not change the' if progress.settings.file else 'never changed a'} graph"
    reason = next(iter(tally.reasons.most_common(1)), ("", 0))[0]
    return f"no case of {target} got a verdict" + (f" ({reason})" if reason else "")


def _print_silence(target: TargetName, silence: Silence, progress: Progress) -> None:
    opening = f"\n{target} did not fire on {silence.example}."
    if not silence.graphs:
        say(f"{opening} It was given no graph: there is none, or `accepts` turned it down.", "yellow")
        return
    say(f"{opening} It saw:", "yellow")
    for graph in silence.graphs[:_MOST_SILENCES]:
        lines = graph.splitlines()
        rest = (
            [f"    # and {plural(len(cut), 'more line')}, which --json has"]
            if (cut := lines[_MOST_GRAPH_LINES:])
            else []
        )
        say("\n".join(["", *lines[:_MOST_GRAPH_LINES], *rest]), indent=4)
    conditions = _silence_entry(silence, progress)["conditions"]
    say("\nIt gave up at:" if conditions else "\nNo condition in its own code stopped it.", indent=2)
    for each in conditions:
        say(f"{each['line']}: `{each['text']}` {each['outcome']}", indent=4)


def _print_silences(progress: Progress) -> None:
    """Not for an example that the pass rewrites at another of its stages."""
    targets = progress.plan.targets if progress.plan else ()
    silent = [
        (target, silence)
        for target in targets
        for name, silence in progress.silences[target].items()
        if all(name in progress.silences[other] for other in targets if other.name == target.name)
    ]
    for target, silence in silent[:_MOST_SILENCES]:
        _print_silence(target, silence, progress)
    if others := [f"{target} on {silence.example}" for target, silence in silent[_MOST_SILENCES:]]:
        say(f"Nor did these fire, and --json says why: {_some(others)}.", "yellow")


def _print_untested(progress: Progress) -> None:
    for reason in dict.fromkeys(why_untested(target, progress) for target in progress.untested):
        say(f"{'Not' if progress.total.decided else 'Nothing was'} tested: {reason}.", "bold yellow")
    if not progress.settings.file and any(progress.tally_of(each.name).is_idle for each in progress.untested):
        last = "--example FILE.py, with a program that it rewrites; or a longer --budget"
        if progress.settings.examples or any(progress.silences.values()):
            last = "change the example, so that its graph has what the pass looks for"
        say(
            "Things to try:\n"
            "  - another --stage: `dynamo` graphs call torch.add, operator.add and methods; `aten` graphs call\n"
            "    torch.ops.aten.add.Tensor and the like; `symbolic-trace` graphs call layers; `edge` graphs call\n"
            "    ExecuTorch's ops; `kernel` gives a magi_fuzz.kir.Kernel\n"
            "  - check that it edits the graph that it is given, or returns the new one\n"
            f"  - {last}"
        )


def _print_verdict(progress: Progress) -> None:
    index = progress.index
    if progress.interrupted:
        say("Interrupted. What was found is saved.", "yellow")
    else:
        _print_untested(progress)
    if failing := index.failing():
        say(f"{plural(failing, 'finding')}. Fix, or acknowledge with: magi-fuzz corpus mark ID known", "bold red")
    elif progress.exit_code in (0, 3) and (progress.unconfirmed or index.flaky):
        say("A failure was seen, and was not confirmed.", "bold yellow")
    elif progress.exit_code == 0:
        say("No fault found beyond those above." if index.met else "No fault found.", "bold green")


def print_summary(progress: Progress) -> None:
    for line in doubts(progress):
        say(line, "yellow")
    _print_findings(progress)
    _print_unconfirmed(progress)
    _print_silences(progress)
    if progress.settings.guards:
        guards.print_guards(progress)
    _print_counts(progress)
    _print_unreached(progress)
    _print_verdict(progress)
