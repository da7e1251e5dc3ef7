import pytest
import torch
from building import parse

from magi_fuzz.program.checked import check_defined, is_rejected
from magi_fuzz.program.defined import DefinedOnly, UndefinedBehaviour
from magi_fuzz.program.inputs import Fill, TensorInput

INPUTS = {
    "x": [1.0, 2.0, 3.0, 4.0],
    "n": torch.tensor([4, 0], dtype=torch.int8),
    "same": [1, 1],
    "distinct": [1, 0],
}


@pytest.mark.parametrize(
    ("undefined", "defined", "reason"),
    [
        ("x.unfold(0, 2, 1).add_(1)", "x.unfold(0, 2, 2).add_(1)", "overlapping memory"),
        ("x[::2].add_(x[:2])", "x[::2].add_(x[1::2])", "operand that overlaps"),
        ("x.scatter(0, same, x)", "x.scatter_add(0, same, x)", "duplicate indices"),
        ("x[same] = x[:2] + 1", "x[distinct] = x[:2] + 1", "duplicate indices"),
        ("x.put(same, x[:2])", "x.put(same, x[:2], accumulate=True)", "duplicate indices"),
        ("torch.searchsorted(-x, x)", "torch.searchsorted(x, -x)", "not sorted"),
        ("torch.isin(same, n, assume_unique=True)", "torch.isin(distinct, n, assume_unique=True)", "repeat"),
        ("F.ctc_loss(x.view(2, 2), same + 1, (2,), (2,))", "F.ctc_loss(x.view(2, 2), same, (2,), (2,))", "no class"),
        ("return torch._weight_norm(x, x.sum())", "return torch._weight_norm(x, x + 1)", "past the end"),
        ("x.unfold(0, 2, 1).select_scatter(x[:2], 0, 0)", "x.expand(2, 4).select_scatter(x, 0, 0)", "overlapping"),
        ("(x * 100).to(torch.int8)", "(x * 10).to(torch.int8)", "out-of-range cast"),
        ("n.copy_(x[:2] / 0)", "n.copy_(x[:2] / 2)", "out-of-range cast"),
        ("n // n", "x // 0", "division by zero"),
        ("n << 8", "n << 7", "oversized shift"),
        ("same[0].item() << 70", "same[0].item() << 7", "no graph can hold"),
    ],
)
def test_undefined_behaviour_is_told_from_its_near_miss(undefined, defined, reason):
    check_defined(parse(defined, **INPUTS))
    with pytest.raises(UndefinedBehaviour, match=reason):
        check_defined(parse(undefined, **INPUTS))


def test_a_result_of_gigabytes_is_refused_before_it_is_made():
    x = TensorInput("float64", (70001,), Fill(70001, 1, -4, 4))
    check_defined(parse("return x * x", x=x))
    with pytest.raises(MemoryError, match="mul would make more than"):
        check_defined(parse("return x.unsqueeze(1) * x", x=x))


def test_a_write_to_an_input_needs_a_derivative_even_if_nothing_is_returned_from_it():
    x, y = torch.ones(2), torch.ones(2, requires_grad=True)
    check_defined(parse("x.add_(y); return y + 1", x=x, y=y))
    with pytest.raises(RuntimeError, match="derivative"):
        check_defined(parse("x.floor_divide_(y); return y + 1", x=x, y=y))


def test_a_program_that_only_a_dispatch_mode_accepts_is_invalid():
    x = torch.ones(2, 2, 2).long().transpose(0, 1)
    with pytest.raises(RuntimeError, match="can't be cast"):
        check_defined(parse("return F.linear(x, w, b)", x=x, w=torch.ones(2, 2).long(), b=torch.ones(2).half()))


def test_a_kernel_that_checks_no_sizes_is_not_given_wrong_ones():
    def norm(channels):
        return torch.native_batch_norm(torch.ones(1, 4), None, None, torch.ones(channels), torch.ones(4), False, 0, 1)

    def attention(length):
        x, values = torch.ones(1, 1, 4, 2), torch.ones(1, 1, length, 2)
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x, values)

    for call in (norm, attention):
        with DefinedOnly():
            call(4)
            with pytest.raises(UndefinedBehaviour, match="past the end"):
                call(1)


@pytest.mark.parametrize(("q", "rejected"), [(0.5, False), (-0.5, True)])
def test_a_call_is_rejected_even_if_a_dispatch_mode_would_accept_it(q, rejected):
    assert is_rejected(parse("return torch.quantile(x, q)", x=[1.0, 2.0], q=[q])) == rejected
