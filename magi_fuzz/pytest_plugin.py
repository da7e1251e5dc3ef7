"""Collects saved cases as tests. Every pytest run loads this file, so it imports the rest only for a case."""

from __future__ import annotations

import functools
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from magi_fuzz.errors import UsageError
from magi_fuzz.oracles.kinds import KINDS

if TYPE_CHECKING:
    from magi_fuzz.findings.replay import Replayer

_REPLAYER: pytest.StashKey[Replayer] = pytest.StashKey()
_NAME = re.compile(rf"({'|'.join(KINDS)})-[0-9a-f]{{6}}")
_REQUIRED = {"format", "id", "status", "failure", "target", "stage", "backend", "device"}
_OPENING = '{"format":1,"id":"'
# A case's first keys, its failure, or a key that only a case has.
_TRACE = re.compile(
    r'\{"format":\d+,"id":"[0-9a-f]{6}"|"failure":\{.{0,4000}?"blame":"(pass|compiler)"|"found[-_]while[-_]fuzzing":'
)
# A project may hold gigabytes of JSON, so a file is read on only if it starts like a case or is named like one.
_HEAD_BYTES, _MOST_BYTES = 1 << 20, 64 << 20


def _text(path: Path, size: int = _HEAD_BYTES) -> str:
    """In lower case, and with no white space."""
    try:
        with path.open("rb") as file:
            data = file.read(size)
    except OSError:
        return ""
    return "".join(data.decode(json.detect_encoding(data), errors="replace").lower().split())


def _holds_a_case(text: str) -> bool | None:
    """None if it is not JSON. One key may be missing, so that its loss is reported."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return isinstance(document, dict) and ("found_while_fuzzing" in document or len(_REQUIRED - document.keys()) <= 1)


@functools.cache
def _is_in_a_corpus(folder: Path) -> bool:
    from magi_fuzz.settings import load_settings

    if folder.parent.name == "corpus" or any(_holds_a_case(_text(each)) for each in folder.glob("*.json")):
        return True
    try:
        return folder.is_relative_to(load_settings({}, folder).corpus)
    except UsageError:  # it may be, and replaying will say what is wrong with the settings
        return True


def is_case(path: Path) -> bool:
    """Tells saved cases, whole or damaged, from a project's other JSON files."""
    if "#writtenbymagi-fuzz." in _text(path.with_suffix(".py")):  # its repro script
        return True
    has_trace = bool(_TRACE.search(_text(path)))
    if not (has_trace or _NAME.fullmatch(path.stem)):
        return False
    if (found := _holds_a_case(text := _text(path, _MOST_BYTES))) is not None:
        return found
    is_cut_early = text.startswith('{"format"') and _OPENING.startswith(text[: len(_OPENING)])
    return has_trace or is_cut_early or _is_in_a_corpus(path.parent)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("magi-fuzz").addoption(
        "--magi-fuzz-fail-on",
        action="append",
        default=[],
        metavar="WHAT",
        help="Also fail saved cases of this sort: compiler, signed-zero or missing-error.",
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix == ".json" and is_case(file_path):
        return CaseFile.from_parent(parent, path=file_path)
    return None


def _replayer(config: pytest.Config) -> Replayer:
    if _REPLAYER not in config.stash:
        from magi_fuzz.findings.replay import Replayer
        from magi_fuzz.settings import load_settings

        flags = {"fail-on": config.getoption("--magi-fuzz-fail-on")}
        config.stash[_REPLAYER] = Replayer(load_settings(flags, config.invocation_params.dir))
        config.add_cleanup(config.stash[_REPLAYER].close)
    return config.stash[_REPLAYER]


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield CaseItem.from_parent(self, name="replay")


class CaseItem(pytest.Item):
    def setup(self) -> None:
        # Here, so that a case that cannot be read or loaded is an error and not a failure.
        try:
            self._result = _replayer(self.config).replay(self.path)
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if self._result.state in ("error", "undecided"):
            pytest.fail(self._result.message, pytrace=False)

    def runtest(self) -> None:
        from magi_fuzz.report.cases import program_and_results
        from magi_fuzz.report.terminal import printable, quoted

        state, message, saved = self._result.state, printable(self._result.message), self._result.saved
        if state == "skipped":
            pytest.skip(message)
        if state == "xfailed":
            pytest.xfail(message)
        if state == "xpassed":
            self.add_marker(pytest.mark.xfail(reason=message, strict=False))
            warnings.warn(f"{self.path.name}: {message}", stacklevel=1)
        if state == "failed" and saved is not None:
            details = printable(program_and_results(saved))
            pytest.fail(f"{message}\n\n{details}\n\nmagi-fuzz show {quoted(self.path)}", pytrace=False)

    def reportinfo(self) -> tuple[Path, Any, str]:
        return self.path, 0, f"saved case {self.path.stem}"
