"""The settings of a command: its flags, over `[tool.magi-fuzz]` in the user's pyproject.toml, over the defaults."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, product
from pathlib import Path
from typing import Any

from magi_fuzz.assumptions import ASSUMPTIONS, Scope, names_in
from magi_fuzz.errors import UsageError
from magi_fuzz.fields import conflict_in, one_of, plain_name, typed
from magi_fuzz.oracles.kinds import KINDS, checked_kind
from magi_fuzz.targets.spec import normalise, portable, suggestion

DEFAULT_BUDGET, DEFAULT_MEMORY = 60.0, 4 << 30
_SYNONYMS = {"targets": "pass", "examples": "example"}
_NOT_FOR_CHECK = ("pass", "pipeline", "no-pass", "example", "cases", "cluster")
_OUTPUTS = ("json", "junit", "markdown", "cache", "no-cache")
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_DURATION = re.compile(rf"(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s?)?")


@dataclass(frozen=True)
class Settings:
    # The folder that saved paths are relative to.
    root: Path
    corpus: Path
    cache: Path | None = None
    json: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None
    passes: tuple[str, ...] = ()
    pipelines: tuple[tuple[str, ...], ...] = ()
    no_pass: bool = False
    stage: str | None = None
    # It comes from pyproject.toml, and so gives way to the stage that a target declares.
    stage_is_default: bool = False
    # Program files, relative to the root: those to start from, and the one that `check` judges.
    examples: tuple[str, ...] = ()
    file: str | None = None
    fullgraph: bool = False
    backend: str | None = None
    device: str = "auto"
    budget: float | None = None
    cases: int | None = None
    seed: int = field(default_factory=lambda: secrets.randbelow(2**31))
    workers: int | None = None
    # The address of a Dask scheduler.
    cluster: str | None = None
    timeout: float = 10.0
    # Bytes, for each worker.
    memory: int = DEFAULT_MEMORY
    max_findings: int | None = None
    no_shrink: bool = False
    fail_on: tuple[str, ...] = ()
    assume: tuple[str, ...] = ()
    waive: tuple[str, ...] = ()
    # The run also forces the passes' guards off, and saves the proofs unless it is told not to.
    guards: bool = False
    no_save: bool = False

    @property
    def scope(self) -> Scope:
        return Scope(frozenset(self.assume), frozenset(self.waive))

    @property
    def specs(self) -> tuple[str, ...]:
        """Every pass that is named, alone or in a pipeline."""
        return tuple(dict.fromkeys(chain(self.passes, *self.pipelines)))


def project_root(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()), None)


def parse_duration(value: Any, where: str) -> float:
    found = _DURATION.fullmatch(str(value).lower().replace(" ", ""))
    seconds = (
        sum(float(part or 0) * unit for part, unit in zip(found.groups(), (3600, 60, 1), strict=True)) if found else 0
    )
    if seconds <= 0:
        raise UsageError(
            f"{where} is {value!r}, which is not a length of time; write it as 90, 90s, 10m, 1.5h or 1h30m"
        )
    return seconds


def _bytes(value: Any, where: str) -> int:
    found = re.fullmatch(rf"{_NUMBER} *([mg])(i?b)?", str(value).strip().lower())
    size = int(float(found[1]) * {"m": 1 << 20, "g": 1 << 30}[found[2]]) if found else 0
    if size < 1 << 29:
        raise UsageError(f"{where} is {value!r}, but must be a size of at least 512M, such as 800M or 16G")
    return size


def _positive(value: Any, where: str) -> int:
    if typed(value, int, where) < 1:
        raise UsageError(f"{where} must be at least 1, not {value}")
    return int(value)


def _device(value: Any, where: str) -> str:
    name = plain_name(typed(value, str, where))
    if not re.fullmatch(r"auto|cpu|cuda|(?!cpu:)[a-z]+:\d+", name):
        raise UsageError(f"{where} is {value!r}, but must be auto, cpu, cuda or cuda:N")
    return name


def _texts(value: Any, where: str) -> list[str]:
    return [typed(item, str, where) for item in (value if isinstance(value, list) else [value])]


def _fail_on(value: Any, where: str) -> tuple[str, ...]:
    allowed = ("compiler", *(kind.name for kind in KINDS.values() if kind.is_excused))
    return tuple(one_of(name, allowed, where) for name in names_in(_texts(value, where)))


def _readers(folder: Path, root: Path) -> dict[str, Callable[[Any, str], Any]]:
    """How to read each setting that was written in `folder`."""

    def path(value: Any, where: str) -> Path:
        return Path(os.path.abspath(folder / Path(typed(value, str, where)).expanduser()))

    def program_file(value: Any, where: str) -> str:
        if (file := path(value, where)).suffix != ".py" or not file.is_file():
            raise UsageError(f"{where}: there is no Python file {file}")
        return portable(file, root)

    def pipelines(value: Any, where: str) -> tuple[tuple[str, ...], ...]:
        found = [[spec for spec in text.split(",") if spec.strip()] for text in _texts(value, where)]
        if any(len(specs) < 2 for specs in found):
            raise UsageError(f"{where} is {value!r}, but a pipeline is two or more passes in one text, as in 'a,b'")
        return tuple(tuple(normalise(spec, folder, root) for spec in specs) for specs in found)

    return {
        "pipeline": pipelines,
        "pass": lambda value, where: tuple(dict.fromkeys(normalise(s, folder, root) for s in _texts(value, where))),
        "backend": lambda value, where: normalise(typed(value, str, where), folder, root),
        "stage": lambda value, where: plain_name(typed(value, str, where)),
        "seed": lambda value, where: typed(value, int, where),
        "example": lambda value, where: tuple(program_file(text, where) for text in _texts(value, where)),
        "file": lambda value, where: program_file(value, "the program"),
        "cluster": lambda value, where: typed(value, str, where).strip(),
        "memory": _bytes,
        "device": _device,
        "fail-on": _fail_on,
        "assume": lambda value, where: tuple(one_of(n, ASSUMPTIONS, where) for n in names_in(_texts(value, where))),
        "waive": lambda value, where: tuple(checked_kind(name, where) for name in names_in(_texts(value, where))),
        **dict.fromkeys(("budget", "timeout"), parse_duration),
        **dict.fromkeys(("cases", "workers", "max-findings"), _positive),
        **dict.fromkeys(("corpus", "cache", "json", "junit", "markdown"), path),
        **dict.fromkeys(
            ("no-pass", "no-shrink", "no-cache", "no-save", "fullgraph"), lambda value, where: typed(value, bool, where)
        ),
    }


def _configured(root: Path, only: Collection[str] | None = None) -> dict[str, Any]:
    file = root / "pyproject.toml"
    text = ""
    try:
        text = file.read_text(encoding="utf-8-sig") if file.is_file() else ""
        tools = typed(tomllib.loads(text).get("tool", {}), dict, f"{file}: [tool]")
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {file}: {conflict_in(text) or error}") from None
    table: Any = next((table for name, table in tools.items() if plain_name(name) == "magi-fuzz"), {})
    readers, values = _readers(root, root), {}
    for key, value in typed(table, dict, f"{file}: [tool.magi-fuzz]").items():
        name = _SYNONYMS.get(plain_name(key), plain_name(key))
        if only is not None and name not in only:
            continue
        if name in values:
            raise UsageError(f"{file}: [tool.magi-fuzz] gives {name!r} twice, the second time as {key!r}")
        if name not in readers or name == "file":
            raise UsageError(f"{file}: [tool.magi-fuzz] has the unknown key {key!r}.{suggestion(name, list(readers))}")
        values[name] = readers[name](value, f"{file}: {key}")
    return values


def load_settings(flags: Mapping[str, Any], folder: Path | None = None, configured: bool = True) -> Settings:
    """`flags` is keyed by flag name without the dashes in front; None, False and [] mean not given."""
    folder = folder or Path.cwd()
    root = project_root(folder) or folder
    readers = _readers(folder, root)
    given = {
        name: readers[name](value, f"--{name}")
        for name, value in flags.items()
        if value is not None and value is not False and value != []
    }
    keys = _configured(root) if configured else {}
    if "file" in given:  # `check` tests no pass unless it is asked to, and has no search
        keys = {key: value for key, value in keys.items() if key not in _NOT_FOR_CHECK}
        given |= {"no-cache": True} | ({} if given.keys() & {"pass", "pipeline"} else {"no-pass": True})
    for *names, negation in (("pass", "pipeline", "no-pass"), ("cache", "no-cache")):
        for source, name in product((given, keys), names):
            if source.get(name) and source.get(negation):
                raise UsageError(f"--{name} and --{negation} cannot be used together")
        if given.keys() & {*names, negation}:
            keys = {key: value for key, value in keys.items() if key not in (*names, negation)}
    values: dict[str, Any] = {"corpus": root / "corpus", "cache": root / ".magi-fuzz"} | keys | given
    if values.pop("no-cache", False):
        values["cache"] = None
    if not values.keys() & {"cases", "file"}:
        values.setdefault("budget", DEFAULT_BUDGET)
    values["passes"], values["pipelines"] = values.pop("pass", ()), values.pop("pipeline", ())
    values["examples"], values["stage-is-default"] = values.pop("example", ()), "stage" not in given
    return Settings(root, **{name.replace("-", "_"): value for name, value in values.items()})


def load_outputs(flags: Mapping[str, Any]) -> Settings:
    """For a run that could not start."""
    given = {name: flags.get(name) for name in _OUTPUTS} | ({"no-cache": True} if flags.get("file") else {})
    settings = load_settings(given, configured=False)
    with contextlib.suppress(UsageError):
        keys = _configured(settings.root, [name for name in _OUTPUTS if not given[name]])
        if keys.pop("no-cache", False) or settings.cache is None:
            keys["cache"] = None
        settings = replace(settings, **keys)
    return settings
