from dataclasses import replace
from unittest import mock

import torch
from building import parse
from torch._inductor.codegen.cpp import CppOverrides, CppVecOverrides

from magi_fuzz.corpus.script import repro_script
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, TargetName
from magi_fuzz.workers.service import Service

DROPOUT = Case(parse("return F.dropout(x, 0.5)", x=torch.ones(4, 32, requires_grad=True)), TargetName(), "inductor")


def test_inductors_own_random_numbers_are_tested(judge, repository, tmp_path):
    assert judge.real(DROPOUT).outcome is Outcome.PASSED
    case = replace(
        DROPOUT, program=DROPOUT.program.without_gradients(), torch_config={"torch._inductor.config.cpp.simdlen": 1}
    )
    unseeded = staticmethod(lambda seed, offset: f"normalized_rand_cpu(7, {offset})")
    with mock.patch.object(CppOverrides, "rand", unseeded), mock.patch.object(CppVecOverrides, "rand", unseeded):
        failure = judge.real(case).failure
        assert "the same under another seed" in failure.difference.title
        script = repro_script(suspect := Suspect(case, failure), repository, tmp_path / "script.py", 10, 1 << 32)
        with (
            torch._inductor.config.patch({"cpp.simdlen": None, "fx_graph_cache": False}),
            torch._functorch.config.patch(enable_autograd_cache=False),
        ):
            assert Service(repository).run_script(suspect, script, tmp_path / "script.py", 10) == 1
    assert "magi_fuzz" not in script
