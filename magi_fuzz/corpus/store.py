"""The corpus folder."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from magi_fuzz.corpus.format import SavedCase, dumps, loads
from magi_fuzz.corpus.limits import MOST_BYTES
from magi_fuzz.errors import UsageError
from magi_fuzz.trial.verdict import Case


@contextlib.contextmanager
def reading(path: Path) -> Iterator[bytes]:
    """The file, cut off just past the size limit. An error, in it or in the block, comes to name the file."""
    try:
        with path.open("rb") as file:
            yield file.read(MOST_BYTES + 1)
    except (UsageError, OSError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_case(path: Path) -> SavedCase:
    with reading(path) as data:
        return loads(data)


def read_cases(paths: Iterable[Path]) -> tuple[dict[Path, SavedCase], list[str]]:
    """Those that can be read, and what is wrong with each of the others."""
    cases, problems = {}, []
    for path in paths:
        try:
            cases[path] = read_case(path)
        except UsageError as error:
            problems.append(str(error))
    return cases, problems


def _write_unnamed(file: Path, draft: Path, data: bytes) -> None:
    """Where the file system allows, it has no name until it is whole, so that `kill -9` leaves nothing."""
    try:
        descriptor, is_unnamed = os.open(file.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), True
    except OSError:
        descriptor, is_unnamed = os.open(draft, os.O_CREAT | os.O_WRONLY, 0o666), False
    with open(descriptor, "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(descriptor)
        if is_unnamed:  # a link cannot replace a file, and only with a folder's descriptor does it follow /proc
            os.link(f"/proc/self/fd/{descriptor}", draft if file.exists() else file, src_dir_fd=descriptor)


def write_whole(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    data, file = text.encode(errors="backslashreplace"), Path(os.path.realpath(path))
    draft = file.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(data)
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another run has just written it
            _write_unnamed(file, draft, data)
        if draft.exists():
            draft.replace(file)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_stale_drafts(corpus: Path) -> None:
    """Those that a killed run left. Drafts are only written under the lock."""
    if drafts := list(corpus.rglob(f".{'[0-9a-f]' * 12}.tmp")):
        with locked(corpus):
            for draft in drafts:
                draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(corpus: Path) -> Iterator[None]:
    """Against other runs, so that looking for a fault and saving it are one step."""
    try:
        corpus.mkdir(parents=True, exist_ok=True)
        folder = os.open(corpus, os.O_RDONLY)
    except OSError as error:
        raise UsageError(f"cannot write {corpus}: {error.strerror}") from None
    try:
        with contextlib.suppress(OSError):  # NFS locks no folder, and the worst that follows is a duplicate
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def remove_case(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".py").unlink(missing_ok=True)


def write_case(path: Path, saved: SavedCase) -> None:
    write_whole(path, dumps(saved))


def require_writable(folder: Path, what: str) -> None:
    """Leaves nothing behind, so a run that finds nothing makes no folder."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.NamedTemporaryFile(dir=existing).close()
    except OSError as error:
        raise UsageError(f"cannot write {what} in {folder}: {existing}: {error.strerror}") from None


def case_files(paths: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"there is no case or corpus at {path}")
        if path.is_dir():
            found += sorted(path.rglob("*.json"))
        else:
            found.append(path.with_suffix(".json") if path.suffix == ".py" else path)
    return list(dict.fromkeys(found))


def find_case(name: str, corpus: Path) -> Path:
    """By its path, its script's path or its id."""
    if Path(name).is_file():
        return case_files([Path(name)])[0]
    matches = [path for path in corpus.rglob("*.json") if f"-{path.stem}".endswith(f"-{name.lower()}")]
    if len(matches) != 1:
        raise UsageError(f"{name} is neither a case file nor the id of {'one' if matches else 'a'} case in {corpus}")
    return matches[0]


def _folder_name(passes: tuple[str, ...]) -> str:
    def short(spec: str) -> str:
        source, _, attribute = spec.rpartition(":")
        module = Path(source).stem if source.endswith(".py") else source.rpartition(".")[2]
        return module if attribute == "run" else attribute

    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "-", "-".join(map(short, passes)))
    return re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-")[:80] or "pass"


def folder_for(corpus: Path, case: Case, blame: str) -> Path:
    return corpus / ("compiler" if blame == "compiler" else _folder_name(case.target.passes))


def new_path(corpus: Path, case: Case, kind: str, blame: str, found_as: Case) -> tuple[str, Path]:
    """An id, which depends on `found_as`, and a file that does not exist yet."""
    folder, digest = folder_for(corpus, case, blame), repr(found_as)
    while True:
        digest = hashlib.sha256(digest.encode()).hexdigest()
        if not (path := folder / f"{kind}-{digest[:6]}.json").exists():
            return digest[:6], path
