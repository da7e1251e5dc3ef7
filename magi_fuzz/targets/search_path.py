"""Keeps apart the modules of folders that use the same names, such as two versions of one package."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from types import ModuleType


def _top_level_names(folder: Path) -> set[str]:
    with contextlib.suppress(OSError):
        return {each.name.removesuffix(".py") for each in folder.iterdir() if each.suffix == ".py" or each.is_dir()}
    return set()


def _is_from(module: ModuleType, folder: Path, name: str) -> bool:
    places = [vars(module).get("__file__") or "", *vars(module).get("__path__", ())]
    return any(place == str(folder / f"{name}.py") or place == str(folder / name) for place in map(os.fspath, places))


class SearchPath:
    def __init__(self) -> None:
        self._first: tuple[Path, Path] | None = None
        self._names: dict[Path, set[str]] = {}
        # By folder and top-level name, the modules that have made way for another folder's.
        self._put_aside: dict[tuple[Path, str], dict[str, ModuleType]] = {}

    def put_first(self, root: Path, folder: Path) -> None:
        """From now on, `import` finds what a script in `folder` would, and then what is in the project's root."""
        if self._first == (root, folder) and str(folder) in sys.path:
            return
        self._first = root, folder
        for each in dict.fromkeys((root, folder)):
            sys.path[:] = [str(each), *(entry for entry in sys.path if entry != str(each))]
            if each not in self._names:
                self._names[each] = _top_level_names(each)
        for name in self._names[root] | self._names[folder] if len(self._names) > 1 else ():
            self._give(name, folder if name in self._names[folder] else root)

    def _give(self, name: str, owner: Path) -> None:
        current = sys.modules.get(name)
        rivals = [each for each, names in self._names.items() if each != owner and name in names]
        if current is not None and name != "magi_fuzz" and not _is_from(current, owner, name):
            for rival in (each for each in rivals if _is_from(current, each, name)):
                family = [key for key in sys.modules if key.partition(".")[0] == name]
                self._put_aside[rival, name] = {key: sys.modules.pop(key) for key in family}
        sys.modules.update(self._put_aside.pop((owner, name), {}))


SEARCH_PATH = SearchPath()
