"""Collects saved cases as tests. Every pytest run loads this file, so it imports the rest only for a case."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from magi_fuzz.errors import UsageError
from magi_fuzz.recognition import is_case

if TYPE_CHECKING:
    from magi_fuzz.findings.replay import Replayer

_REPLAYER: pytest.StashKey[Replayer] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("magi-fuzz").addoption(
        "--magi-fuzz-fail-on",
        action="append",
        default=[],
        metavar="WHAT",
        help="Also fail saved cases of this sort: compiler or signed-zero.",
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
