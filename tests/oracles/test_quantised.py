"""fp8 and int8: one step away is sound, and a lost activation or a misplaced scale is not."""

import pytest
import torch
import torch.nn.functional as F

import magi_fuzz
from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.observation import observe
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.dtypes import DTYPES, QUANTISED
from magi_fuzz.program.tensors import duplicate
from magi_fuzz.search.aim import with_dtypes_of_interest
from magi_fuzz.targets.dictionary import read_dictionary
from magi_fuzz.targets.loading import as_pass

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
X = torch.randn(16, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
WEIGHT = torch.randn(16, 64, generator=torch.Generator().manual_seed(1))


def verdict(original, rewritten):
    def run(function):
        return observe(function, duplicate([X]))

    comparison = Comparison(run(original), run(rewritten), ["x"], lambda: run(original))
    found = [each.kind for each in differences(comparison) if not each.is_excused]
    if not found:
        assert not all(
            map(torch.equal, *([each.outputs[0].float()] for each in (comparison.expected, comparison.actual)))
        )
    return found[0] if found else "undecided" if comparison.undecided else "same"


def quantised(x, dtype, scale=0.013):
    if dtype == torch.int8:
        return (x.float() / (2 * scale)).round().clamp(-128, 127).to(dtype)
    return (x.float() / scale).clamp(-448, 448).to(dtype)


def product(q):
    one = torch.ones(())
    return torch._scaled_mm(q, WEIGHT.to(E4M3).t(), one * 0.013, one, out_dtype=torch.float32)


@pytest.mark.parametrize(
    ("dtype", "then"),
    [
        (E4M3, lambda q: q),
        (E5M2, lambda q: q),
        (torch.int8, lambda q: q),
        (E4M3, lambda q: q.float() * 0.013),
        (E4M3, product),
    ],
)
def test_a_fused_kernel_may_keep_float32_inside_and_no_more(dtype, then):
    def original(x):
        return then(quantised(F.silu(x), dtype))

    assert verdict(original, lambda x: then(quantised(F.silu(x.float()), dtype))) == "same"
    assert verdict(original, lambda x: then(quantised(x, dtype))) == "value"
    assert verdict(original, lambda x: then(quantised(F.silu(x / 0.013), dtype, scale=1.0))) == "value"


def test_a_lost_clamp_shows_where_the_cast_does_not_saturate():
    assert (
        verdict(lambda x: (x.float() * 4e4).clamp(-57344, 57344).to(E5M2), lambda x: (x.float() * 4e4).to(E5M2))
        == "value"
    )


def test_a_cast_that_overflows_is_undefined_unless_its_result_is_masked():
    def defined(function):
        try:
            return is_defined(magi_fuzz.import_program(function, torch.tensor([0.0, 1e9])))
        except magi_fuzz.UsageError:
            return False

    assert not defined(lambda x: x.to(E5M2)) and not defined(lambda x: x.log().long())
    assert defined(lambda x: torch.where(x > 0, x.log().long(), 0))


def test_programs_quantise_with_each_sort_of_scale_and_are_saved_exactly():
    choices, seen = SeededChoices(1), set()
    options = Options(1, 4, DTYPES, False, theme="scaled-quantisation", spare_ops=20, quantised=(*QUANTISED, "int8"))
    for program in (generate(choices, options) for _ in range(80)):
        assert repr(codec.decode(codec.encode(program))) == repr(program) and is_defined(program)
        seen |= {step.name for step in program.steps} | {name for name in (*QUANTISED, "int8") if name in str(program)}
    assert seen >= {"_scaled_mm", "_int_mm", "amax", "max", "reshape", "int8", *QUANTISED}


def test_only_a_target_that_speaks_of_fp8_gets_it():
    def speaks(graph):
        return [node for node in graph.nodes if node.kwargs.get("dtype") == E4M3]

    def quantises_to(target):
        loaded = as_pass(target)
        options = with_dtypes_of_interest(Options(dtypes=DTYPES), [loaded], read_dictionary([loaded.function]), [])
        assert set(options.dtypes) & set(QUANTISED) == set(options.quantised)
        return options.quantised

    assert (quantises_to(speaks), quantises_to(lambda graph: None)) == (("float8_e4m3fn",), ())
    assert quantises_to(magi_fuzz.Target(lambda graph: None, dtypes=[torch.float32, E5M2])) == ("float8_e5m2",)


@torch.library.custom_op("quantising::per_token", mutates_args=())
def per_token(x: torch.Tensor) -> torch.Tensor:
    return (x.float() / x.float().abs().amax(-1, keepdim=True) * 448).to(E4M3)


def test_a_fused_kernel_may_avoid_an_overflow_on_the_way_to_a_custom_op():
    def original(x):
        return per_token((x.half() * 300) * (x.half() * 300))

    assert verdict(original, lambda x: per_token((x.half() * 300).float().square())) == "undecided"
    assert verdict(lambda x: per_token(x * x), per_token) == "value"
