"""The user's project, as `init` finds it, and the `[tool.magi-fuzz]` table for its pyproject.toml."""

from __future__ import annotations

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from magi_fuzz.errors import UsageError
from magi_fuzz.fields import plain_name, typed
from magi_fuzz.settings import Settings
from magi_fuzz.targets.spec import portable


@dataclass(frozen=True)
class Project:
    root: Path
    # GitHub reads workflows only from here, and it may lie above the root.
    repository: Path
    # Of pyproject.toml, with its own line endings, and empty if there is none.
    text: str

    @classmethod
    def at(cls, root: Path) -> Project:
        """For a root whose settings have been read, so that its pyproject.toml is known to parse."""
        here, file = Path.cwd(), root / "pyproject.toml"
        repository = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), root)
        if not root.is_relative_to(repository):
            raise UsageError(
                f"the nearest pyproject.toml is {file}, outside this repository; make an empty one in {repository}"
            )
        return cls(root, repository, file.read_bytes().decode("utf-8-sig") if file.exists() else "")

    @property
    def pyproject(self) -> Path:
        return self.root / "pyproject.toml"

    def table(self, *keys: str) -> dict[str, Any]:
        """Empty if it is not there."""
        found = tomllib.loads(self.text)
        for key in keys:
            found = typed(found.get(key, {}), dict, f"{self.pyproject}: {key}")
        return found

    def has(self, name: str) -> bool:
        return (self.root / name).exists()

    @property
    def is_configured(self) -> bool:
        return "magi-fuzz" in map(plain_name, self.table("tool"))

    @property
    def is_package(self) -> bool:
        """An application may have a `[project]` only to list its dependencies, and pip would fail to build it."""
        return bool(self.table("build-system") or self.has("setup.py") or (self.table("project") and self.has("src")))

    @property
    def packages_every_folder(self) -> bool:
        """Left to find the package itself, setuptools takes `corpus/` for a second one and refuses to build."""
        backend = str(self.table("build-system").get("build-backend", "setuptools"))
        is_told = self.table("tool", "setuptools").keys() & {"packages", "py-modules", "package-dir"}
        is_flat = not (is_told or self.has("src") or self.has("setup.py") or self.has("setup.cfg"))
        return bool(self.table("project")) and backend.startswith("setuptools") and is_flat


def _value(value: str | list[str]) -> str:
    """JSON and TOML write printable text alike."""
    if not "".join(value).isprintable():
        raise UsageError(f"{value!r} holds a character that cannot be printed; rename it")
    return json.dumps(value, ensure_ascii=False)


def table_lines(settings: Settings) -> list[str]:
    values: dict[str, str | list[str] | None] = {
        "pass": list(settings.passes),
        "pipeline": [",".join(specs) for specs in settings.pipelines],
        "stage": settings.stage,
        "example": list(settings.examples),
        "backend": settings.backend,
        "corpus": None if settings.corpus == settings.root / "corpus" else portable(settings.corpus, settings.root),
    }
    return [f"{key} = {_value(value)}" for key, value in values.items() if value]


def table_to_append(project: Project, settings: Settings) -> str:
    newline = "\r\n" if "\r\n" in project.text else "\n"
    gap = [] if not project.text else [""] if project.text.endswith("\n") else ["", ""]
    text = newline.join([*gap, "[tool.magi-fuzz]", *table_lines(settings), ""])
    try:
        tomllib.loads(project.text + text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"[tool.magi-fuzz] cannot be appended to {project.pyproject}, whose `tool` is an inline table: {error}"
        ) from None
    return text
