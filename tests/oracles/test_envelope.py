"""Rounding is excused and small real errors are not. `fused` stands in for a compiler that keeps float32."""

import pytest
import torch
import torch.nn.functional as F

from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.difference import Place
from magi_fuzz.oracles.observation import observe
from magi_fuzz.oracles.rounding.envelope import Envelope
from magi_fuzz.program.tensors import duplicate


def verdict(original, changed, *inputs, fused=False):
    def rerun():
        return observe(original, duplicate(inputs))

    expected, actual = rerun(), observe(changed, duplicate(inputs))
    pairs = zip([*expected.outputs, *expected.gradients], [*actual.outputs, *actual.gradients], strict=True)
    same = all(a is b or (torch.equal(a, b) and torch.equal(a.signbit(), b.signbit())) for a, b in pairs)
    assert not same, "the two sides must differ for this test to mean anything"
    comparison = Comparison(expected, actual, "xyz", rerun, fused)
    difference = next(differences(comparison), None)
    return difference.kind if difference else "undecided" if comparison.undecided else "rounding"


def widened(program, dtype=torch.float32):
    return lambda *inputs: program(*(x.to(dtype) for x in inputs)).to(inputs[0].dtype)


def wave(*shape):
    return torch.arange(float(torch.Size(shape).numel())).sin().reshape(shape)


def bfloat16(values, **options):
    return torch.tensor(values, dtype=torch.bfloat16, **options)


BIG = wave(500) * 1e6
TRAPS = {
    "cancellation": (lambda x, y: (x + y) - x, bfloat16([512.0, 300.0]), bfloat16([1.0, 0.5])),
    "kink": (lambda x, y: ((x + y) - y).relu(), bfloat16([0.5, 8.0], requires_grad=True), bfloat16([256.0, 256.0])),
    "centring": (lambda x: x - x.mean(1, keepdim=True), 1e5 + wave(4, 300)),
    "floor": (lambda x: x.softmax(1).sum(1).floor(), wave(16, 40) * 3),
    "overflow": (lambda x: (x * x) / x, torch.tensor([300.0, 2.0], dtype=torch.float16)),
    "order": (lambda x: x.sum(), torch.cat([BIG, torch.ones(3), -BIG.flip(0)])),
    "comparison": (lambda x: (x * 0.1 * 10 > x).float(), wave(200)),
}


@pytest.mark.parametrize("name", TRAPS)
def test_higher_precision_is_no_fault(name):
    program, *inputs = TRAPS[name]
    assert verdict(program, widened(program, torch.float64), *inputs) in ("rounding", "undecided")


def test_reassociation_is_rounding_and_is_decided():
    assert verdict(lambda x, y: (x * y) * 3.3, lambda x, y: x * (y * 3.3), wave(50), wave(50) + 2) == "rounding"


def test_fused_attention_may_compute_its_softmax_again_but_not_wrongly():
    def plain(scores, values):
        return scores.softmax(-1) @ values

    def fused(scores, values):
        zeros = torch.zeros(1, 1, 2, 1)
        return F.scaled_dot_product_attention(zeros[:, :, :1], zeros, values, attn_mask=scores)

    inputs = torch.tensor([[[[27.0797, 35.0076]]]]), torch.ones(1, 1, 2, 1, requires_grad=True)
    assert verdict(plain, fused, *inputs) == "rounding"
    assert verdict(plain, lambda *given: fused(*given) * 1.0001, *inputs) == "value"


def test_terms_that_cancel_may_first_be_added_to_a_later_term():
    def fused(x, y):
        return (y + x[0]) + x[1]

    assert verdict(lambda x, y: y + x.sum(), fused, torch.tensor([-18.0, 3.0]), torch.tensor(-240.3)) == "rounding"


def test_the_order_of_terms_whose_magnitudes_overflow_float64_is_no_fault():
    x = torch.tensor([1e308, -1e308, 1.0], dtype=torch.float64)
    assert verdict(lambda x: x.sum(), lambda x: (x[2] + x[0]) + x[1], x) in ("rounding", "undecided")


def test_the_sign_of_a_nan_is_no_fault():
    def changed(x):
        return torch.ones_like(x).copysign(-x.sqrt())

    assert verdict(lambda x: torch.ones_like(x).copysign(x.sqrt()), changed, -torch.ones(3)) == "undecided"


def test_an_interpolated_infinity_may_spread_through_a_zero_weight():
    def stretch(x):
        return F.interpolate(x, size=3, mode="linear", align_corners=True)

    def changed(x):
        return stretch(x).nan_to_num(1.0, posinf=torch.inf)

    assert verdict(stretch, changed, torch.tensor([[[1.0, torch.inf]]])) == "undecided"


def test_the_order_of_ties_is_no_fault():
    x = torch.tensor([1.0, 1.0])
    assert verdict(lambda x: x.topk(1).indices, lambda x: 1 - x.topk(1).indices, x) == "undecided"


def test_a_tanh_gelu_is_not_the_erf_one():
    assert verdict(F.gelu, lambda x: F.gelu(x, approximate="tanh"), wave(20) * 3) == "value"


def test_on_exact_data_one_bit_is_a_fault():
    x = torch.tensor([1.0, 2.0, 0.5])
    assert verdict(lambda x: x * 3 + 1, lambda x: (x * 3 + 1).nextafter(x * 9), x) == "value"


def test_a_moved_nan_is_a_fault():
    assert verdict(lambda x: x * 0, torch.zeros_like, torch.tensor([torch.inf, 1.0])) == "value"


def test_a_dropped_cast_is_a_fault_of_a_pass_but_not_of_a_compiler():
    sides = lambda x: x.bfloat16().float(), torch.clone, wave(9)
    assert (verdict(*sides), verdict(*sides, fused=True)) == ("value", "rounding")


def test_gradients_have_an_envelope_too():
    x = wave(30).requires_grad_()

    def program(x):
        return x.softmax(0).log()

    def slightly_wrong(x):
        return program(x + (x - x.detach()) * 1e-3)

    assert verdict(program, lambda x: x.log_softmax(0), x) == "rounding"
    assert verdict(program, slightly_wrong, x) == "gradient"


def test_what_follows_from_a_zeros_sign_is_a_signed_zero():
    assert verdict(lambda x: 1 / (x + 0), lambda x: 1 / x, torch.tensor([-0.0])) == "signed-zero"


def test_a_tie_leaves_the_other_elements_judged():
    x = torch.tensor([3.0, 1.0, 1.0])
    assert (
        verdict(lambda x: x.topk(2).indices * 2, lambda x: torch.tensor([0, 6]) - x.topk(2).indices * 0, x)
        == "undecided"
    )
    assert verdict(lambda x: x.topk(2).indices * 2, lambda x: x.topk(2).indices * 2 + 1, x) == "value"


def test_random_numbers_hide_only_what_they_reach():
    def program(x):
        return torch.cat([x[:2] + torch.rand(2), x[2:]]).view(2, 2).sum(1)

    assert verdict(program, program, wave(4)) == "undecided"
    assert verdict(program, lambda x: program(x) + 1, wave(4)) == "value"


def test_a_product_may_be_distributed_over_terms_that_cancel_exactly():
    x, y = torch.tensor([100.0, 3.0]), torch.tensor([99.0, 3.0])
    assert verdict(lambda x, y: (x - y) * 0.1, lambda x, y: x * 0.1 - y * 0.1, x, y) == "rounding"


def test_running_statistics_round_like_any_result():
    def trained(dtype):
        def program(x, mean, variance):
            statistics = mean.to(dtype), variance.to(dtype)
            F.batch_norm(x.to(dtype), *statistics, training=True)
            return mean.copy_(statistics[0]) * 1, variance.copy_(statistics[1]) * 1

        return program

    inputs = wave(64, 8) + 3, torch.zeros(8), torch.ones(8)
    assert verdict(trained(torch.float32), trained(torch.float64), *inputs) == "rounding"
    assert verdict(trained(torch.float32), lambda x, *rest: trained(torch.float32)(x * 1.01, *rest), *inputs) == "value"


def test_complex_numbers_round_too():
    def spectrum(x):
        return torch.fft.fft(x).real * 1

    assert verdict(spectrum, widened(spectrum, torch.float64), wave(30)) == "rounding"
    assert verdict(spectrum, lambda x: spectrum(x) + 0.01, wave(30)) == "value"


def test_a_gradient_that_cancels_to_zero_is_decided():
    def scores(x, shift):
        return (x + shift).softmax(0)

    def respelled(x, shift):
        return (x + shift).log_softmax(0).exp()

    x, shift = (wave(9) * 3).requires_grad_(), torch.tensor(0.3, requires_grad=True)
    assert (
        verdict(
            lambda *a: scores(*a[:2]) * a[2], lambda *a: respelled(*a[:2]) * a[2], x, shift, x.detach().requires_grad_()
        )
        == "rounding"
    )


def test_a_residue_where_eager_leaves_none_is_not_agreed():
    def cancelled(x, y):
        return torch.hypot(x, y) - torch.hypot(x, y)

    x, y = (torch.tensor(each, dtype=torch.bfloat16) for each in ([122.5, -101.2], [300.0, 2.5]))
    bump = torch.tensor([3.0, 0.0], dtype=torch.bfloat16)
    assert verdict(cancelled, lambda x, y: cancelled(x, y) + bump, x, y) == "undecided"


def test_only_what_a_flipped_zero_gives_is_put_down_to_its_sign():
    assert verdict(lambda x: 1 / (x * 0), lambda x: 1 / -(x * 0), torch.ones(4)) == "signed-zero"
    assert verdict(lambda x: 1 / (x * 0), torch.ones_like, torch.ones(4)) == "undecided"


def test_rounding_never_makes_a_nan_of_a_maximums_gradient():
    inputs = [each.bfloat16().requires_grad_() for each in (wave(10, 20), wave(10, 20).cos())]
    envelope = Envelope(lambda: observe(lambda x, y: (x * y + x).amax(1), duplicate(inputs)), True, {})
    assert not any(envelope.sample(number, Place("gradient", 0)).isnan().any() for number in range(48))


def test_ties_that_cannot_reach_the_result_leave_it_decided():
    def routed(x, scale):
        order = (x > 0).long().sort().indices
        return torch.empty_like(x).index_copy_(0, order, scale(x[order]))

    def original(x):
        return routed(x, lambda part: part / 3)

    assert verdict(original, lambda x: routed(x, lambda part: part * (1 / 3)), wave(20)) == "rounding"
    assert verdict(original, lambda x: routed(x, lambda part: part / 2), wave(20)) == "undecided"
