"""The `[tool.magi-fuzz]` table."""

from __future__ import annotations

import json
import tomllib

from magi_fuzz.errors import UsageError
from magi_fuzz.scaffold.project import Project
from magi_fuzz.settings import Settings
from magi_fuzz.targets.spec import portable


def _value(value: str | list[str]) -> str:
    """JSON and TOML write printable text alike."""
    if not "".join(value).isprintable():
        raise UsageError(f"{value!r} holds a character that cannot be printed; rename it")
    return json.dumps(value, ensure_ascii=False)


def lines(settings: Settings) -> list[str]:
    values: dict[str, str | list[str] | None] = {
        "pass": list(settings.passes),
        "pipeline": [",".join(specs) for specs in settings.pipelines],
        "stage": settings.stage,
        "example": list(settings.examples),
        "backend": settings.backend,
        "corpus": None if settings.corpus == settings.root / "corpus" else portable(settings.corpus, settings.root),
    }
    return [f"{key} = {_value(value)}" for key, value in values.items() if value]


def addition(project: Project, settings: Settings) -> str:
    """What to append to pyproject.toml."""
    newline = "\r\n" if "\r\n" in project.text else "\n"
    gap = [] if not project.text else [""] if project.text.endswith("\n") else ["", ""]
    text = newline.join([*gap, "[tool.magi-fuzz]", *lines(settings), ""])
    try:
        tomllib.loads(project.text + text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"[tool.magi-fuzz] cannot be appended to {project.pyproject}, whose `tool` is an inline table: {error}"
        ) from None
    return text
