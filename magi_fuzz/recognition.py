"""Tells saved cases, whole or damaged, from a project's other JSON files."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path

from magi_fuzz.errors import UsageError
from magi_fuzz.oracles.kinds import KINDS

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
    if "#writtenbymagi-fuzz." in _text(path.with_suffix(".py")):  # its repro script
        return True
    has_trace = bool(_TRACE.search(_text(path)))
    if not (has_trace or _NAME.fullmatch(path.stem)):
        return False
    if (found := _holds_a_case(text := _text(path, _MOST_BYTES))) is not None:
        return found
    is_cut_early = text.startswith('{"format"') and _OPENING.startswith(text[: len(_OPENING)])
    return has_trace or is_cut_early or _is_in_a_corpus(path.parent)
