"""Nothing outside a seam asks which domain, backend, stage or subject it has, and no folder outgrows its job."""

import ast
from pathlib import Path

import pytest

import magi_fuzz
from magi_fuzz.backends.registry import BACKENDS
from magi_fuzz.domains import DOMAINS
from magi_fuzz.stages import STAGES
from magi_fuzz.trial.subjects import SUBJECTS

PACKAGE = Path(magi_fuzz.__file__).parent
SOURCES = [path for entry in PACKAGE.iterdir() for path in (entry.rglob("*.py") if entry.is_dir() else [entry])]
SOURCES = [path for path in SOURCES if path.suffix == ".py"]
CLASSES = {
    kind.__name__ for kind in (*DOMAINS, *map(type, DOMAINS.values()), *SUBJECTS, *map(type, STAGES.values()))
} | {"GraphSubject"}
NAMES = {"backend": {*BACKENDS, "EAGER"}, "stage": {*STAGES, "kernel"}}
# The seams themselves, and where a user's own object is told to be a Program.
INSIDE = ("domains/", "trial/subjects/", "backends/", "stages/", "search/examples.py")


def words(node):
    return {getattr(each, "id", None) or getattr(each, "attr", None) for each in ast.walk(node)}


def literals(node):
    return {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)} | words(node)


def questions(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Name("isinstance"), [_, kinds]) if words(kinds) & CLASSES:
                yield ast.unparse(node)
            case ast.Compare() if any(seam in str(words(node)) and literals(node) & NAMES[seam] for seam in NAMES):
                yield ast.unparse(node)
            case ast.If(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test) if ast.unparse(test).endswith(
                "target.passes"
            ):
                yield ast.unparse(test)


def test_only_a_seam_asks():
    outside = [path for path in SOURCES if not path.relative_to(PACKAGE).as_posix().startswith(INSIDE)]
    assert len(outside) > 150
    assert {f"{path.name}: {each}" for path in outside for each in questions(path.read_text())} == set()


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(case.program, Program | Launch)",
        "case.backend in ('inductor', 'emulated-gpu')",
        "target.stage != 'kernel'",
        "a if case.target.passes else b",
    ],
)
def test_each_way_of_asking_is_seen(source):
    assert list(questions(source))


def test_no_folder_holds_more_than_15_modules():
    modules = [path.parent for path in SOURCES if path.name != "__init__.py"]
    assert {folder.name for folder in modules if modules.count(folder) > 15} == set()
