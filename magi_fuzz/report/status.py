"""The status line of a run: live on a terminal, and a plain line now and then elsewhere."""

from __future__ import annotations

from contextlib import ExitStack

from rich.live import Live
from rich.text import Text

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.report.terminal import console, plural, say

_PLAIN_EVERY = 10.0


def clock(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def status_line(progress: Progress) -> str:
    settings, total = progress.settings, progress.total
    time = f"{clock(settings.budget - progress.seconds)} left" if settings.budget else f"{clock(progress.seconds)} in"
    if progress.plan is None:
        return f"{time} | loading torch and the target"
    if settings.file:
        return f"{time} | judging and shrinking"
    rate = total.cases / max(progress.seconds, 1e-9)
    parts = [time, f"{plural(total.cases, 'case')}, {rate:,.{1 if rate < 10 else 0}f}/s"]
    if not settings.no_pass:
        parts.append(total.fired_share)
    return " | ".join([*parts, f"{total.compiled:,} compiled", plural(len(progress.index.met), "finding")])


class Status(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        live = Live(console=console, transient=True, auto_refresh=False)
        self._live = self.enter_context(live) if console.is_terminal else None
        self._next_line = _PLAIN_EVERY
        self._introduced = False

    def __call__(self, progress: Progress) -> None:
        if progress.plan and progress.workers and not self._introduced:
            self._introduced, plan = True, progress.plan
            setting = f"{', '.join(map(str, plan.targets))}: backend {plan.backend} on {', '.join(plan.devices)}"
            search = f"{plural(progress.workers, 'worker')}, seed {progress.settings.seed}"
            file = progress.settings.file
            say(f"Checking {file} with {setting}" if file else f"Fuzzing {setting}, {search}")
        if self._live:
            self._live.update(Text(status_line(progress), no_wrap=True), refresh=True)
        elif progress.seconds >= self._next_line and progress.plan:
            # Further apart in a long run, to keep its log short.
            self._next_line = progress.seconds + max(_PLAIN_EVERY, progress.seconds / 10)
            say(status_line(progress))
