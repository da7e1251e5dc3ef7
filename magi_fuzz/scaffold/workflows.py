"""The two GitHub workflows."""

from __future__ import annotations

import glob
import json
import math
import re
import shlex
import sys
from pathlib import Path

import jinja2

from magi_fuzz.errors import UsageError
from magi_fuzz.scaffold.project import Project
from magi_fuzz.scaffold.requirement import Requirement
from magi_fuzz.settings import Settings, parse_duration

# For installing torch, replaying and the report.
_SPARE_MINUTES = 45


def _checked(text: str) -> str:
    """GitHub evaluates `${{` before YAML's or the shell's quotes count."""
    if "${{" in text or not text.isprintable():
        raise UsageError(f"{text!r} cannot go in a workflow, since it holds `${{{{` or an unprintable character")
    return text


def _prefix(project: Project) -> str:
    """So that each project in a repository has workflows and a cache of its own."""
    folder = project.root.relative_to(project.repository)
    return "-".join(["magi-fuzz", *re.findall(r"\w+", str(folder), re.ASCII)])


def paths(project: Project) -> dict[str, Path]:
    folder = project.repository / ".github" / "workflows"
    return {name: folder / f"{_prefix(project)}-{name}.yml" for name in ("pull-request", "nightly")}


def render(name: str, project: Project, settings: Settings, requirement: Requirement, budget: str) -> str:
    def pattern(path: Path | None) -> str | None:
        """Actions take globs, from the top of the repository."""
        if path is None or not path.is_relative_to(project.repository):
            return None
        return _checked(f"./{glob.escape(path.relative_to(project.repository).as_posix())}")

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("magi_fuzz.scaffold"),
        # The usual braces are GitHub's.
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        yaml=lambda text: json.dumps(_checked(text), ensure_ascii=False),
        shell=lambda text: shlex.quote(_checked(text)),
        pattern=pattern,
    )
    return environment.get_template(f"{name}.yml.jinja").render(
        project=project,
        settings=settings,
        requirement=requirement,
        prefix=_prefix(project),
        folder=project.root.relative_to(project.repository).as_posix(),
        python="{}.{}".format(*sys.version_info),
        budget=budget.replace(" ", ""),
        minutes=math.ceil(parse_duration(budget, "--budget") / 60) + _SPARE_MINUTES,
    )
