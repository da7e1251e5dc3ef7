"""One case in words: a sentence, the program, then the two results."""

from __future__ import annotations

from pathlib import Path

from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.findings.replay import Replayed
from magi_fuzz.report import why
from magi_fuzz.report.terminal import plural, say, shown
from magi_fuzz.trial.verdict import Case

STATE_STYLES = {"passed": "green", "failed": "bold red", "error": "bold red", "xpassed": "green"}
_MOST_EARLIER = 3


def sentence(saved: SavedCase) -> str:
    case, count = saved.case, sum(sum(each.calls) for each in saved.case.earlier)
    state = f" That takes {plural(count, 'earlier call')} of the pass in the same process." if count else ""
    order = f" It fails under PYTHONHASHSEED={case.hash_seed}, and not under 0." if case.hash_seed else ""
    return _what_happens(saved) + state + order


def _what_happens(saved: SavedCase) -> str:
    case = saved.case
    if saved.blame == "pass":
        compiled = f" and {case.backend}" if case.is_compiled else ""
        *earlier, culprit = case.target.passes
        setting = f" (given the graph that {', then '.join(earlier)} leaves)" if earlier else ""
        return f"After {culprit} at {case.target.stage}{setting}{compiled}, {saved.title}."
    label = f" (confirmed on {saved.confirmed_on})" if saved.confirmed_on else " (emulated)" if saved.emulated else ""
    after = f", on the correct graph that {case.target.name} makes" if case.target.blame == "pass" else ""
    layer, part = saved.origin.layer, saved.origin.part
    where = f" It lies in {layer}{f', and depends on the {part}' if part else ''}." if layer else ""
    return f"With backend {case.backend} on {case.device}{label}{after}, {saved.title}.{where}"


def program_lines(case: Case) -> list[str]:
    settings = [f"{name} = {value}" for name, value in case.inductor_settings.items()]
    earlier = []
    for each in case.earlier[:_MOST_EARLIER]:
        times = plural(sum(each.calls), "time")
        if each.program == case.program:
            earlier += [f"# The pass is first given the same program {times}."]
        else:
            earlier += [f"# The pass is first given this, {times}:", *case.domain.lines(each.program, case.device), ""]
    if len(case.earlier) > _MOST_EARLIER:
        earlier += [f"# And {plural(len(case.earlier) - _MOST_EARLIER, 'more program')}."]
    return earlier + case.domain.lines(case.program, case.device) + settings


def program_and_results(saved: SavedCase) -> str:
    lines = program_lines(saved.case)
    if saved.expected or saved.actual:
        lines += ["", f"expected: {saved.expected}", "actual:   " + saved.actual.replace("\n", "\n" + " " * 10)]
    return "\n".join(lines)


def print_replayed(result: Replayed) -> None:
    line = f"{result.state.upper():8} {shown(result.path)}"
    confirmation = f"; now confirmed on {result.confirmed_on}" if result.confirmed_on else ""
    message = result.message.removeprefix(f"cannot read {result.path}: ")
    say(f"{line}: {message}{confirmation}" if message else line, STATE_STYLES.get(result.state, "yellow"))


def print_explained(result: Replayed, root: Path) -> None:
    saved, verdict = result.saved, result.verdict
    assert saved is not None
    say(f"{saved.kind} {saved.id}, {saved.status}, blamed on the {saved.blame}", "bold")
    say(sentence(saved))
    if saved.note:
        say(f"Note: {saved.note}")
    say(f"Found with {', '.join(f'{name} {version}' for name, version in saved.versions.items())}")
    say()
    say(program_and_results(saved), indent=4)
    if reasons := why.text(verdict.failure if verdict else None, root):
        say(f"\n{reasons}")
    sections, program = [], saved.case.program
    for number, pair in enumerate(verdict.graphs if verdict else ()):
        graph = saved.case.domain.graph_caption(program, number)
        sections += [(f"{graph} {when} the pass", text) for when, text in zip(("before", "after"), pair, strict=True)]
    sections += [(f"Kernel {number}", text) for number, text in enumerate(verdict.generated_code if verdict else (), 1)]
    for heading, text in sections:
        if text:
            say(f"\n{heading}", "bold")
            say(text.strip("\n"), indent=4)
    say("\nNow", "bold")
    if verdict is None or verdict.failure is None:
        say(result.message or "the fault is gone", indent=4)
        return
    difference = verdict.failure.difference
    say(f"{difference.kind}: {difference.title}", indent=4)
    if difference.expected or difference.actual:
        say(f"expected: {difference.expected}\nactual:   {difference.actual}", indent=4)
