"""A kind of subject that is added from outside the package."""

SUBJECT = """
import torch

from magi_fuzz import Target
from magi_fuzz.trial.subjects import register_subject
from magi_fuzz.trial.subjects.fx_passes import FxPasses


@register_subject
class ReplacementTable(FxPasses):
    @classmethod
    def recognises(cls, passes, target):
        return any(isinstance(each.named, dict) for each in passes)

    @staticmethod
    def as_target(named):
        def replace_ops(graph):
            for node in graph.nodes:
                node.target = named.get(node.target, node.target)

        return Target(replace_ops, stage="aten") if isinstance(named, dict) else None

    def try_out(self, passes, target, backend):
        return [f"The table replaces {len(passes[0].named)} op."]


aten = torch.ops.aten
wrong = {aten.sinh.default: aten.cosh.default}
sound = {aten.neg.default: aten.negative.default}
"""
FLAGS = "--backend eager --workers 1 --seed 1 --cases 200 --max-findings 1"


def test_a_table_which_is_no_pass_is_fuzzed(project, fuzz, command):
    (project / "mine.py").write_text(SUBJECT)
    result, summary = fuzz(f"--pass mine.py:sound {FLAGS}")
    assert (result.code, "The table replaces 1 op." in result.out) == (0, True)
    result, summary = fuzz(f"--pass mine.py:wrong {FLAGS}")
    (finding,) = summary["findings"]
    assert (result.code, finding["ops"], finding["repro_exit_code"]) == (1, 1, 1)
    assert command("replay").code == 1
