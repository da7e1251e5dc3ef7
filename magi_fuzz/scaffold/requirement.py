"""Where a workflow gets magi-fuzz. It is not on PyPI, so its bare name would fetch nothing, or someone else's code."""

from __future__ import annotations

import importlib.metadata
import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from magi_fuzz.errors import UsageError
from magi_fuzz.scaffold.project import Project

EXAMPLE = "'magi-fuzz @ git+https://HOST/PATH@COMMIT'"


@dataclass(frozen=True)
class Requirement:
    # One argument of `pip install`, or None if the project's own dependencies bring it.
    argument: str | None
    # It names a file that only this machine has.
    is_local: bool = False


def _with_a_url(requirements: Any) -> str | None:
    texts = [each for each in requirements if isinstance(each, str)] if isinstance(requirements, list) else []
    return next((text for text in texts if re.match(r"(?i)\s*magi[-_.]fuzz\s*(\[.*?\])?\s*@", text)), None)


def _declared(project: Project) -> Requirement | None:
    if _with_a_url(project.table("project").get("dependencies")):
        return Requirement(None)
    groups = [*project.table("project", "optional-dependencies").values(), *project.table("dependency-groups").values()]
    return next((Requirement(found) for group in groups if (found := _with_a_url(group))), None)


def _without_secrets(url: str) -> str:
    """A workflow is committed. SSH needs its user's name, and that is no secret."""
    parts = urlsplit(url)
    user = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
    return parts._replace(netloc=user + parts.netloc.rpartition("@")[2], query="").geturl()


def _git(folder: Path, *arguments: str) -> str:
    return subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True).stdout.strip()


def _of_local(path: Path, project: Project) -> Requirement:
    if path.is_relative_to(project.repository):
        return Requirement(f"./{os.path.relpath(path, project.root)}")
    origin = _git(path, "config", "remote.origin.url") if (path / ".git").exists() else ""
    origin = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", origin)  # git's short form, which pip does not take
    if urlsplit(origin).hostname:
        return Requirement(f"magi-fuzz @ git+{_without_secrets(origin)}@{_git(path, 'rev-parse', 'HEAD')}")
    return Requirement(f"magi-fuzz @ {path.as_uri()}", is_local=True)


def _installed(project: Project) -> Requirement | None:
    """From pip's record of where this copy came from. A checkout's egg-info, which has none, may be found first."""
    records = (each.read_text("direct_url.json") for each in importlib.metadata.distributions(name="magi-fuzz"))
    if (record := next(filter(None, records), None)) is None:
        return None
    source = json.loads(record)
    url, vcs, parts = _without_secrets(source["url"]), source.get("vcs_info"), urlsplit(source["url"])
    if parts.scheme == "file" and not vcs:
        return _of_local(Path(unquote(parts.path), source.get("subdirectory", "")), project)
    if vcs:
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if "subdirectory" in source:
        url += f"#subdirectory={source['subdirectory']}"
    return Requirement(f"magi-fuzz @ {url}", is_local=parts.scheme == "file")


def find(project: Project, given: str | None) -> Requirement:
    if given is not None:
        if not given.strip() or given.lstrip().startswith("-"):
            raise UsageError(f"--install is {given!r}, but must be one requirement, path or URL, such as {EXAMPLE}")
        return Requirement(given.strip())
    if found := _declared(project) or _installed(project):
        return found
    raise UsageError(
        "the workflows must install magi-fuzz, which is not on PyPI, and pip has no record of where this copy came "
        f"from; say so with --install {EXAMPLE}"
    )
