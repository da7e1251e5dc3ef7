"""The terminal. Everything printed goes through `say`, so that text from a case or an error stays text."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from rich.console import Console
from rich.text import Text

console = Console(soft_wrap=True, highlight=False)
errors = Console(soft_wrap=True, highlight=False, stderr=True)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def say(text: str = "", style: str = "", indent: int = 0, to: Console = console) -> None:
    lines = printable(text).splitlines() or [""]
    to.print(Text("\n".join((" " * indent + line).rstrip() for line in lines), style=style))


def shown(path: Path) -> str:
    """As the user would type it from the working folder."""
    path = path.absolute()
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def quoted(path: Path) -> str:
    return shlex.quote(shown(path))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
