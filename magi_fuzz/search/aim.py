"""From what a pass mentions to what the generator should make."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from magi_fuzz.generators.builder import Builder
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.motifs import LAYER_THEMES, PRODUCTION
from magi_fuzz.generators.programs import Options, attempt, draw_style, engine_themes
from magi_fuzz.generators.table import OPS, ROW_OF
from magi_fuzz.program.checked import dtypes_in
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import COMPLEX, QUANTISED, USUAL
from magi_fuzz.search.opinfo import is_public
from magi_fuzz.stages.stage import Stage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.loading import Pass, overloads, references_of
from magi_fuzz.targets.mentions import Use
from magi_fuzz.trial.contract import Contract
from magi_fuzz.tuning import TUNING

# Ops that are no row of the table, and the theme that makes each.
_THEME_FOR = {"item": "python-scalar", "_local_scalar_dense": "python-scalar", "_assert_async": "assertion"}
# Nearly any Python mentions these, and not as ops.
_ALSO_PYTHON = frozenset({"all", "any", "int", "bool", "float", "tensor"})
_HINTS = frozenset({"hint", "_hint", "hint_int", "size_hint", "size_hints", "optimization_hint", "suppress_guards"})
_READS_WEIGHTS = {"get_attr", "state_dict", "inputs_to_parameters", "constants"}
# Nearly every pattern is a chain of the ops that a pass mentions, or has one of them twice.
STRUCTURES = ("chain", "siblings")
_MOST_NUMBERS = 40
_FP8, _INT8 = re.compile("fp8|float8|scaled_mm"), re.compile(r"\bint8\b|_int_mm")
_COMPLEX = re.compile(r"complex(64|128)|view_as_(complex|real)|\bconj")
# Edge's own ops, and variants of an op that no row traces to by name.
_SAME_AS = {"to_dim_order_copy": "to_copy", "clone_dim_order": "clone", "empty_dim_order": "empty"}
_SAME_AS |= {f"batch_norm_legit{end}": "batch_norm" for end in ("", "_functional", "_no_stats")}
# Any other `x_copy` is the view `x`, in a dialect that has no views.
_COPIES = frozenset({"to_copy", "index_copy", "lift_fresh_copy"})
# The rows that become another op under the core decompositions.
_DECOMPOSED_FROM = {
    "permute": ("transpose", "t"),
    "view": ("reshape", "flatten"),
    "clone": ("contiguous",),
    "split_with_sizes": ("chunk",),
    "cat": ("stack",),
    "full": ("zeros", "ones"),
    "full_like": ("zeros_like", "ones_like"),
    "hardtanh": ("relu6",),
    "scalar_tensor": ("where", "masked_fill"),
}
# Seven rows are casts, and would crowd out the pass's other ops.
_MOST_ROWS_FOR_AN_OP = 3


def plain_name_of(op: str) -> str:
    """`view` for `view_copy`, `layer_norm` for `native_layer_norm`."""
    name = op.strip("_").removeprefix("native_")
    return _SAME_AS.get(name) or (name if name in _COPIES else name.removesuffix("_copy"))


def _rows_for(ops: Iterable[str], is_decomposed: bool) -> set[str]:
    rows = set()
    for name in filter(None, map(plain_name_of, ops)):
        named = [op.name for op in OPS if name in (op.name, (op.operator or "").strip("_"))]
        traced = [op.name for op in sorted(OPS, key=lambda op: -op.weight) if name in op.traces_to.split()]
        decomposed = _DECOMPOSED_FROM.get(name, ()) if is_decomposed else ()
        rows.update(list(dict.fromkeys([*named, *traced, *decomposed]))[:_MOST_ROWS_FOR_AN_OP])
    return rows


def _favoured(dictionary: Dictionary) -> tuple[set[str], set[str]]:
    """The rows that lead to what the pass looks for, and those that lead to the ops of its long lists."""
    # In these dialects `operator.getitem` unpacks tuples, and is no subscript.
    ignored = {"getitem"} if dictionary.dialects & {"aten", "edge"} else set()
    matched, listed = (
        _rows_for(dictionary.ops[use] - ignored, "edge" in dictionary.dialects) for use in (Use.MATCHED, Use.LISTED)
    )
    if matched or listed or dictionary.layers:
        return (matched, listed - matched) if matched else (listed, set())
    # It may look for an op in a way that reading does not recognise.
    return set(), _rows_for((dictionary.ops[Use.CALLED] | dictionary.ops[Use.EMITTED]) - _ALSO_PYTHON, False)


def ops_without_rows(dictionary: Dictionary) -> list[str]:
    """Of those that the pass looks for, the ones that torch's own samples may have."""
    sought = dictionary.ops[Use.MATCHED] | dictionary.ops[Use.LISTED]
    return sorted(name for name in sought - _ALSO_PYTHON if not _rows_for([name], True) and is_public(name))


def custom_ops_for(passes: Sequence[Pass], dictionary: Dictionary) -> tuple[Any, ...]:
    """Those that the targets name, and those with a reference that a pass looks for."""
    named = [op for each in passes for given in each.target.custom_ops for op in overloads(given)]
    sought = dictionary.ops[Use.MATCHED] | dictionary.ops[Use.LISTED]
    referenced = [op for each in passes for op in references_of(each.target) if op._opname in sought]
    return tuple(dict.fromkeys([*named, *referenced]))


def with_dtypes_of_interest(
    options: Options, passes: Sequence[Pass], dictionary: Dictionary, examples: Sequence[Program]
) -> Options:
    """Programs quantise, and hold fp8 or complex numbers, only if a pass, its Target or an example speaks of that."""
    declared = [name for each in passes if each.target.dtypes is not None for name in each.target.dtype_names]
    held = [name for each in examples for name in dtypes_in(each) if name not in USUAL]
    said = " ".join([*dictionary.words, *declared, *held, *map(str, options.custom_ops)]).lower()
    named = [name for name in QUANTISED if name in said] or (QUANTISED if _FP8.search(said) else [])
    wanted = [*named, *(["int8"] if _INT8.search(said) else [])]
    unusual = [*wanted, *(COMPLEX if _COMPLEX.search(said) else [])]
    dtypes = [name for name in options.dtypes if name in USUAL or name in unusual] or options.dtypes
    return replace(options, dtypes=tuple(dtypes), quantised=tuple(name for name in wanted if name in dtypes))


def aimed(options: Options, dictionary: Dictionary) -> Options:
    favoured, sometimes = _favoured(dictionary)
    numbers = sorted(
        (number for number in dictionary.numbers if abs(number) < 2**31), key=lambda n: (type(n) is int, n)
    )
    return replace(
        options,
        favoured=frozenset(favoured),
        sometimes_favoured=frozenset(sometimes),
        numbers=tuple(numbers[:_MOST_NUMBERS]),
        patterns=tuple(dictionary.patterns),
        layers=frozenset(dictionary.layers),
    )


@functools.cache
def _rows_in(theme: str) -> frozenset[str]:
    choices, options = SeededChoices(theme), Options(gradients=False)
    builders = [Builder(choices, draw_style(choices, options), 20) for _ in range(24)]
    for builder in builders:
        attempt(builder, PRODUCTION[theme])
    return frozenset(ROW_OF[step.op].name for builder in builders for step in builder.steps if step.op in ROW_OF)


def promising_themes(options: Options, dictionary: Dictionary) -> list[str]:
    """Mostly the production motifs that hold the most of the favoured ops, counting most those that few hold."""
    named = [theme for word, theme in _THEME_FOR.items() if word in dictionary.words]
    if not options.favoured:
        return named
    # What a fusion emits, such as `silu`, says more about its motif than the `mul` and `sigmoid` that it looks for.
    rows = options.favoured | _rows_for(dictionary.ops[Use.EMITTED] - {"getitem"}, is_decomposed=False)
    holders = {name: sum(name in _rows_in(theme) for theme in PRODUCTION) for name in sorted(rows)}
    scores = {theme: sum(1 / holders[name] for name in holders if name in _rows_in(theme)) for theme in PRODUCTION}
    scores = {theme: score for theme, score in scores.items() if options.favoured & _rows_in(theme)}
    best = [theme for theme, score in scores.items() if score >= 0.7 * max(scores.values())]
    # The ops of a decomposition can make one motif look the best, so each other op has the best motif that holds it.
    lacking = sorted(options.favoured.difference(*map(_rows_in, best)))
    holding = ([theme for theme in scores if name in _rows_in(theme)] for name in lacking)
    return named + best + list(dict.fromkeys(max(each, key=scores.__getitem__) for each in holding if each))


def reads_traced_sizes(dictionary: Dictionary) -> bool:
    """Whether the pass asks what a symbolic size was while tracing, which adds no guard."""
    return not _HINTS.isdisjoint(dictionary.words)


def options_for(passes: list[Pass], dictionary: Dictionary, contract: Contract, examples: list[Program]) -> Options:
    """The programs that the contract and its stage allow."""
    stage = contract.stage
    options = Options(3, 13, contract.dtypes, bool(contract.gradients), ranks=contract.ranks)
    options = replace(options, custom_ops=custom_ops_for(passes, dictionary))
    options = with_dtypes_of_interest(options, passes, dictionary, examples)
    options = replace(options, shared_inputs=stage.trains, training=contract.training, **stage.generator_options)
    if stage.holds_weights:
        modules = TUNING.weight_reader_module_share if _READS_WEIGHTS & dictionary.words else TUNING.module_share
        options = replace(options, modules=modules, weight_gradients=False, min_ops=2, max_ops=8)
    return options


def promising_at(stage: Stage, options: Options, dictionary: Dictionary) -> list[str]:
    """The themes to try until the pass has fired, each as often as it should come."""
    promising = promising_themes(options, dictionary)
    if options.favoured:
        promising = promising * (4 if len(options.favoured) > 3 and len(promising) < 4 else 1) + list(STRUCTURES)
    promising += engine_themes(options) * (1 + len(promising))
    if stage.holds_weights:
        promising += list(LAYER_THEMES)[:3] if options.layers else []
        promising += ["favoured-chain"] * (2 + len(promising)) if len(options.favoured) > 1 else []
        promising += ["computed-weight", "layer-block"] if _READS_WEIGHTS & dictionary.words else []
    return promising
