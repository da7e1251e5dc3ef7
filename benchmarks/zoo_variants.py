"""The zoo's faulty passes under a search with a mechanism turned off, as in zoo_variants.py:no_coverage.fuse_rope.

Naming a pass here patches the worker that loads it, so the product needs no switches.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from magi_fuzz.generators import programs
from magi_fuzz.generators.motifs import THEMES, basic, production, structures
from magi_fuzz.program.data import Program
from magi_fuzz.search import guided, seeds, sweeps, themes
from magi_fuzz.targets.spec import import_object

_HERE = Path(__file__).parent


def _no_dictionary() -> None:
    guided.aimed = lambda options, dictionary: options


def _no_coverage() -> None:
    seeds.Seeds.note = lambda *_: None


def _no_variation() -> None:
    guided.GuidedSource._parent = lambda self: None


def _no_sweeps() -> None:
    sweeps.Sweeps.note = sweeps.Sweeps.watch = lambda *_: None


def _no_motifs() -> None:
    single = basic.one_of("arithmetic")
    for index, (name, (motif, weight)) in enumerate(THEMES.items()):
        if motif.__module__ in (production.__name__, structures.__name__):
            programs._ALL_THEMES[name], programs._MOTIFS[index] = (single, weight), single


def _no_budget_shift() -> None:
    themes.choose_among = lambda choices, record, names: choices.pick(names)


def _undirected() -> None:
    for turn_off in (_no_dictionary, _no_coverage, _no_variation, _no_sweeps, _no_motifs, _no_budget_shift):
        turn_off()


def _nnsmith() -> None:
    generate = import_object("nnsmith_programs.py:nnsmith_program", _HERE)

    def fresh(search: guided.GuidedSource, *_: object) -> Program:
        while not (program := generate(search.choices.below(2**32))):
            pass
        return program

    _undirected()
    guided.GuidedSource._fresh = fresh


class _Zoo:
    def __init__(self, patch: Callable[[], None]) -> None:
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        self._patch()
        return import_object(f"zoo/faulty/{name}.py:run", _HERE)


no_dictionary, no_coverage = map(_Zoo, (_no_dictionary, _no_coverage))
no_variation, no_sweeps = map(_Zoo, (_no_variation, _no_sweeps))
no_motifs, no_budget_shift, undirected, nnsmith = map(_Zoo, (_no_motifs, _no_budget_shift, _undirected, _nnsmith))
