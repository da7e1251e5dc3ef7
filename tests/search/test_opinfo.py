import random

import pytest
import torch
import torch.nn.functional as F
from building import parse

from magi_fuzz import FaultFound, fuzz
from magi_fuzz.generators.choices import Rejected, SeededChoices
from magi_fuzz.generators.motifs import TORCH_SAMPLE
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.program.checked import is_defined, is_rejected
from magi_fuzz.program.dtypes import COMPLEX, USUAL
from magi_fuzz.search.opinfo import Samples, is_public
from magi_fuzz.search.opinfo.admission import agrees_with_itself
from magi_fuzz.search.opinfo.catalogue import Entry
from magi_fuzz.search.opinfo.recording import recorded


def sampled(samples, entry, dtype="float32"):
    choices = SeededChoices(entry.name)
    for _ in range(4):
        try:
            return samples.of(entry, choices, dtype)
        except Rejected:
            pass
    return None


def test_nearly_every_entry_gives_a_program():
    samples = Samples([*USUAL, *COMPLEX])
    made = {entry.name for entry in samples.entries if sampled(samples, entry)}
    assert len(made) > 0.93 * len({entry.name for entry in samples.entries}) > 700
    assert {"linalg.det", "fft.rfft", "_foreach_add", "nn.LSTM", "optim.AdamW", "masked.softmax"} <= made


def test_reading_samples_leaves_torch_and_the_users_generators_alone():
    before = random.getstate(), torch.get_rng_state()
    Samples(USUAL)(SeededChoices(0), "float32")
    assert random.getstate() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])
    assert not torch.backends.flags_frozen()


def test_a_recording_computes_what_the_call_did():
    x, y = torch.arange(6.0).view(2, 3), torch.ones(3)

    def call():
        y.mul_(x.size(0))
        return 1 - F.softplus(x.T[1:].mT, beta=2).sum(0), y

    program, expected = recorded(call), 1 - F.softplus(x[:, 1:], beta=2).sum(0)
    first, second = program.function()(*program.example_inputs())
    assert torch.equal(first, expected)
    assert second.tolist() == [2, 2, 2]


@torch.library.custom_op("test_opinfo::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.rand_like(x)


noisy.register_fake(torch.empty_like)


def test_an_op_that_disagrees_with_itself_is_barred():
    from magi_fuzz.program import ops

    ops.trust(["test_opinfo::noisy"])
    samples = Samples(USUAL)
    entry = Entry("noisy", (), USUAL, lambda choices, dtype: lambda x=torch.ones(3): noisy(x))  # noqa: B008
    assert sampled(samples, entry) is None
    assert samples.barred == {"noisy"}
    assert agrees_with_itself(parse("return x.sin()", x=[1.0]))


def test_samples_are_spliced_among_live_values():
    choices, options = SeededChoices(0), Options(2, 3, theme=TORCH_SAMPLE, spare_ops=30, samples=Samples(USUAL))
    programs = [generate(choices, options) for _ in range(150)]
    assert all(map(is_defined, programs))
    assert len({step.name for program in programs for step in program.steps}) > 130
    assert sum(any(set(b.reads) & set(a.defines) for a in p.steps for b in p.steps) for p in programs) > 75


def test_samples_get_sizes_for_which_compilers_have_code_of_their_own():
    choices, samples = SeededChoices(0), Samples(USUAL, ["bmm"])
    programs = [generate(choices, Options(1, 1, theme=TORCH_SAMPLE, spare_ops=9, samples=samples)) for _ in range(60)]
    sizes = {size for program in programs for spec in program.tensor_inputs for size in spec.shape}
    assert {1, 16} <= sizes


def test_calls_that_must_raise_are_read():
    samples, choices = Samples(USUAL), SeededChoices(0)
    found = list(filter(None, (samples.rejected(choices) for _ in range(40))))
    assert len(found) > 10
    assert all(is_rejected(program) and not is_defined(program) for program in found)


def test_an_aten_name_leads_to_its_function():
    assert is_public("grid_sampler_2d") and not is_public("_to_copy")
    assert "nn.functional.grid_sample" in {entry.name for entry in Samples(USUAL, ["grid_sampler_2d"]).entries}


def drops_upper(graph: torch.fx.Graph):
    for node in graph.nodes:
        if node.target is torch.linalg.cholesky:
            node.kwargs = {"upper": not node.kwargs.get("upper", False)}


def test_a_pass_gets_an_op_that_it_names_and_the_table_lacks():
    with pytest.raises(FaultFound, match="cholesky"):
        fuzz(drops_upper, stage="dynamo", cases=500, seed=1)
