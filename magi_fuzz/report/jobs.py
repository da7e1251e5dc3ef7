"""A run or a replay as a CI job shows it: JUnit XML, and a Markdown summary."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.corpus.store import write_whole
from magi_fuzz.errors import UsageError
from magi_fuzz.findings.index import Finding
from magi_fuzz.findings.leftovers import as_saved
from magi_fuzz.findings.replay import Replayed
from magi_fuzz.report import guards, summary
from magi_fuzz.report.cases import program_and_results, sentence
from magi_fuzz.report.markdown import block, inline
from magi_fuzz.report.terminal import plural, printable, quoted, shown

# GitHub drops a summary that is over 1 MiB.
_MOST_IN_FULL, _MOST_LISTED, _LONGEST_DETAILS, _LONGEST_MESSAGE = 30, 200, 4000, 400
_STATES = {"failed": "failure", "error": "error", "undecided": "error", "xfailed": "skipped", "skipped": "skipped"}


@dataclass(frozen=True)
class Entry:
    group: str
    name: str
    # JUnit's failure, error or skipped; empty if it passed.
    state: str
    message: str
    details: str = ""


@dataclass(frozen=True)
class Job:
    command: str
    # Our own words, with none of the user's.
    headline: str
    entries: Sequence[Entry]
    remarks: Sequence[str] = ()
    seconds: float = 0.0


def _of_finding(finding: Finding, progress: Progress) -> Entry:
    saved = finding.saved
    parts = program_and_results(saved), summary.reasons(finding, progress), f"magi-fuzz replay {quoted(finding.path)}"
    details = "\n\n".join(filter(None, parts))
    details = f"{details}\n{summary.script_doubt(finding)}".rstrip()
    message = f"{summary.heading(finding)}: {sentence(saved)}"
    state = "failure" if finding.fails_run else "skipped"
    return Entry(saved.case.target.name, f"{saved.kind} {saved.id}", state, message, details)


def _outcome(progress: Progress) -> str:
    words = {0: "No new fault", 2: "Stopped by an error", 3: "Nothing was tested", 130: "Interrupted"}
    if progress.unconfirmed or progress.index.flaky:
        words |= {0: "No fault was confirmed"} | ({3: "A failure was not confirmed"} if progress.unconfirmed else {})
    failing = [plural(count, "finding")] if (count := progress.index.failing()) else []
    return ", with ".join([words[progress.exit_code], *failing]) if progress.exit_code in words else failing[0]


def of_run(progress: Progress) -> Job:
    """It holds a failure or an error whenever the exit code is not 0."""
    entries = [_of_finding(finding, progress) for finding in summary.in_order(progress.index.met)]
    for each in progress.index.flaky.values():
        message = f"flaky in {each.target}: {each.title}"
        entries.append(Entry(each.target.name, f"flaky {each.kind}", "skipped", message))
    for suspect, path in progress.unconfirmed:
        state, saved = "error" if suspect.failure.blame == "pass" else "skipped", as_saved(suspect)
        message, details = summary.unconfirmed_text(suspect, path), program_and_results(saved)
        entries.append(Entry(saved.case.target.name, f"unconfirmed {saved.kind}", state, message, details))
    for target in progress.plan.targets if progress.plan else ():
        tally = progress.tallies[target]
        fired = f", {tally.fired:,} fired" if target.blame == "pass" else ""
        message = f"{target}: {plural(tally.cases, 'case')}{fired}, {tally.decided:,} decided"
        state = "" if tally.decided else "skipped"
        if target in progress.untested:
            state = "error" if progress.exit_code == 3 else state
            message += f". It was not tested: {summary.why_untested(target, progress)}"
        entries.append(Entry(target.name, str(target), state, message))
    if progress.exit_code not in (0, 1):
        entries.append(Entry("magi-fuzz", "the run", "error", _outcome(progress), str(progress.error or "")))
    headline = f"{_outcome(progress)}. {summary.counts(progress)}"
    remarks = [*summary.doubts(progress), *summary.remarks(progress)]
    if progress.settings.guards:
        return Job(
            "guards",
            f"{headline} {guards.counts(progress)}",
            entries,
            remarks + guards.unproved(progress),
            progress.seconds,
        )
    return Job("check" if progress.settings.file else "run", headline, entries, remarks, progress.seconds)


def of_replay(results: Sequence[Replayed]) -> Job:
    def entry(result: Replayed) -> Entry:
        details = program_and_results(result.saved) if result.saved else ""
        message = f"{shown(result.path)}: {result.message or result.state}"
        return Entry(result.path.parent.name, result.path.stem, _STATES.get(result.state, ""), message, details)

    counts = Counter(result.state for result in results)
    headline = ", ".join(f"{count} {state}" for state, count in counts.items()) or "There are no cases to replay."
    return Job("replay", headline, list(map(entry, results)))


def as_junit(job: Job) -> str:
    counts, root = Counter(entry.state for entry in job.entries), ElementTree.Element("testsuites")
    totals = {"failures": counts["failure"], "errors": counts["error"], "skipped": counts["skipped"]}
    attributes = {"tests": str(counts.total()), **{name: str(count) for name, count in totals.items()}}
    attributes["time"] = f"{job.seconds:.1f}"
    suite = ElementTree.SubElement(root, "testsuite", {"name": f"magi-fuzz {job.command}", **attributes})
    # XML has no way to hold a control character.
    for entry in job.entries:
        case = ElementTree.SubElement(suite, "testcase", classname=printable(entry.group), name=printable(entry.name))
        if entry.state:
            ElementTree.SubElement(case, entry.state, message=printable(entry.message)).text = printable(entry.details)
    ElementTree.SubElement(suite, "system-out").text = printable("\n".join([job.headline, *job.remarks]))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _bullets(heading: str, lines: Sequence[str]) -> list[str]:
    items = [f"- {inline(line[:_LONGEST_MESSAGE])}" for line in lines[:_MOST_LISTED]]
    items += [f"- and {len(lines) - _MOST_LISTED:,} more"] if len(lines) > _MOST_LISTED else []
    return [f"### {heading}", "\n".join(items)] if lines else []


def as_markdown(job: Job) -> str:
    bad = [entry for entry in job.entries if entry.state in ("failure", "error")]
    parts = [f"## magi-fuzz {job.command}", job.headline]
    for entry in bad[:_MOST_IN_FULL]:
        text = f"{entry.message[:_LONGEST_MESSAGE]}\n\n{entry.details[:_LONGEST_DETAILS]}"
        parts += [f"### {entry.state.capitalize()}: {inline(entry.name[:_LONGEST_MESSAGE])}", block(text)]
    parts += _bullets("More failures", [entry.message for entry in bad[_MOST_IN_FULL:]])
    parts += _bullets("Listed, and failing nothing", [each.message for each in job.entries if each.state == "skipped"])
    parts += _bullets("Tested", [entry.message for entry in job.entries if not entry.state])
    return "\n\n".join(parts + _bullets("Notes", job.remarks)) + "\n"


def write(job: Job, junit: Path | None, markdown: Path | None) -> None:
    if junit:
        write_whole(junit, as_junit(job))
    if markdown:
        write_whole(markdown, as_markdown(job))
    step = os.environ.get("GITHUB_STEP_SUMMARY")
    if step and not (markdown and markdown.resolve() == Path(step).resolve()):
        try:
            with open(step, "a", encoding="utf-8") as file:
                print(as_markdown(job), file=file)
        except OSError as error:
            raise UsageError(f"cannot write the job summary {step}: {error.strerror}") from None
