import io
from pathlib import Path

import pytest
from rich.console import Console

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.report import status
from magi_fuzz.settings import Settings
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import TargetName
from magi_fuzz.workers.messages import Plan

LINE = "9:50 left | 2,500 cases, 250/s | 60% fired | 12 compiled | 0 findings"


@pytest.fixture
def progress():
    target = TargetName(("remove-item",), "aten")
    found = Progress(Settings(Path(), Path(), budget=600), plan=Plan((target,), "eager", ("cpu",), {}), seconds=10)
    found.tallies[target] = Tally(cases=2500, fired=1500, compiled=12)
    return found


def test_off_a_terminal_it_is_a_plain_line_now_and_then(progress, capsys):
    with status.Status() as show:
        for seconds in (9, 10, 11, 19):
            progress.seconds = seconds
            show(progress)
    assert capsys.readouterr().out == LINE + "\n"


def test_on_a_terminal_it_is_redrawn_in_place(progress, monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(status, "console", Console(file=screen, force_terminal=True, width=100, _environ={}))
    with status.Status() as show:
        show(progress)
        progress.seconds = 11
        show(progress)
    assert f"{LINE}\r\x1b[2K9:49 left" in screen.getvalue()
