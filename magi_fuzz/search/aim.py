"""From what a pass mentions to what the generator should make."""

from __future__ import annotations

import functools
from dataclasses import replace

from magi_fuzz.generators.builder import Builder
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.motifs import PRODUCTION
from magi_fuzz.generators.programs import Options, attempt, draw_style
from magi_fuzz.generators.table import OPS, ROW_OF
from magi_fuzz.targets.dictionary import Dictionary

# Ops that are no row of the table, and the theme that makes each.
_THEME_FOR = {"item": "python-scalar", "_local_scalar_dense": "python-scalar", "_assert_async": "assertion"}
# Nearly any Python mentions these, and not as ops.
_ALSO_PYTHON = frozenset({"all", "any", "int", "bool", "float", "tensor"})
_HINTS = frozenset({"hint", "_hint", "hint_int", "size_hint", "size_hints", "optimization_hint", "suppress_guards"})
_MOST_NUMBERS = 40


def aimed(options: Options, dictionary: Dictionary) -> Options:
    words = {word.strip("_").removeprefix("native_") for word in dictionary.words} - _ALSO_PYTHON
    favoured = {op.name for op in OPS if words & {op.name, (op.operator or op.name).strip("_"), *op.traces_to.split()}}
    numbers = sorted(
        (number for number in dictionary.numbers if abs(number) < 2**31), key=lambda n: (type(n) is int, n)
    )
    return replace(
        options,
        favoured=frozenset(favoured),
        numbers=tuple(numbers[:_MOST_NUMBERS]),
        patterns=tuple(dictionary.patterns),
    )


@functools.cache
def _rows_in(theme: str) -> frozenset[str]:
    choices, options = SeededChoices(theme), Options(gradients=False)
    builders = [Builder(choices, draw_style(choices, options), 20) for _ in range(8)]
    for builder in builders:
        attempt(builder, PRODUCTION[theme])
    return frozenset(ROW_OF[step.op].name for builder in builders for step in builder.steps if step.op in ROW_OF)


def promising_themes(options: Options, dictionary: Dictionary) -> list[str]:
    """Mostly the production motifs that hold the most of the favoured ops, counting most those that few hold."""
    named = [theme for word, theme in _THEME_FOR.items() if word in dictionary.words]
    if not options.favoured:
        return named
    holders = {name: sum(name in _rows_in(theme) for theme in PRODUCTION) for name in sorted(options.favoured)}
    scores = {theme: sum(1 / holders[name] for name in holders if name in _rows_in(theme)) for theme in PRODUCTION}
    return named + [theme for theme, score in scores.items() if score >= 0.7 * max(scores.values()) > 0]


def reads_traced_sizes(dictionary: Dictionary) -> bool:
    """Whether the pass asks what a symbolic size was while tracing, which adds no guard."""
    return not _HINTS.isdisjoint(dictionary.words)
