"""How the user's Python files reach another machine, where they lie under a mount as they lay under `/`."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from magi_fuzz.errors import UsageError
from magi_fuzz.settings import Settings
from magi_fuzz.targets.spec import locate

_MOST_BYTES = 32 << 20
_NEVER_SHIPPED = ("__pycache__", "site-packages", "node_modules")


@dataclass(frozen=True)
class Shipment:
    root: Path
    # By absolute path.
    files: Mapping[str, bytes]

    def unpack(self, mount: Path) -> None:
        mounted(self.root, mount).mkdir(parents=True)
        for name, content in self.files.items():
            (file := mounted(Path(name), mount)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def _is_shipped(folder: Path, corpus: Path) -> bool:
    """A package with compiled parts has to be installed, and its Python files alone would hide that copy."""
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    if folder.name.startswith(".") or folder.name in _NEVER_SHIPPED or folder == corpus or is_environment:
        return False
    return not ((folder / "__init__.py").exists() and any(folder.rglob("*.so")))


def _python_files(top: Path, corpus: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(top):
        below[:] = [name for name in below if _is_shipped(Path(folder, name), corpus)]
        yield from (file for name in names if (file := Path(folder, name)).suffix == ".py" and file.is_file())


def pack(settings: Settings) -> Shipment:
    """The project, and what lies beside any named file that is outside it."""
    root, files, size = settings.root, {}, 0
    specs = [spec for spec in (*settings.specs, settings.backend or "") if ":" in spec]
    specs += [f"{example}:" for example in settings.examples]
    named = [root / source for spec in specs if (source := spec.rpartition(":")[0]).endswith(".py")]
    folders = {root, *(locate(spec, root).folder for spec in specs)} if specs else ()
    for found in (named, *(_python_files(folder, settings.corpus) for folder in folders)):
        for file in (each for each in found if str(each) not in files):
            files[str(file)] = file.read_bytes()
            if (size := size + len(files[str(file)])) > _MOST_BYTES:
                raise UsageError(
                    f"there are over {_MOST_BYTES >> 20} MiB of Python files to send, at {file}; install the project "
                    "on the workers, and run from a folder of its own with --pass package.module:attr"
                )
    return Shipment(root, files)


def mounted(path: Path, mount: Path) -> Path:
    return mount / path.relative_to("/")


def _translated(value: Any, change: Callable[[Any], Any]) -> Any:
    """A deep copy, in which each object is replaced by what `change` gives for it, unless that is None."""
    replacements: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, each: Any) -> int | None:
            if (replacement := change(each)) is None:
                return None
            replacements.append(replacement)
            return len(replacements) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: Any) -> Any:
            return replacements[index]

    Writer(stream := io.BytesIO()).dump(value)
    return Reader(io.BytesIO(stream.getvalue())).load()


def inbound(request: Any, mount: Path, shipment: Shipment) -> Any:
    def change(each: Any) -> Any:
        if isinstance(each, Path) and each.is_absolute():
            return mounted(each, mount)
        if type(each) is str and each.startswith("/") and {each, each.rpartition(":")[0]} & shipment.files.keys():
            return f"{mount}{each}"
        return None

    return _translated(request, change)


def outbound(reply: Any, mount: Path) -> Any:
    """So that one fault looks the same from every machine, and scripts name the user's own files."""
    prefix = str(mount)
    return _translated(reply, lambda each: each.replace(prefix, "") if type(each) is str and prefix in each else None)
