import json
import shutil
import subprocess
import sys

import pytest
import torch
from torch._functorch.partitioners import default_partition, min_cut_rematerialization_partition

import magi_fuzz
from magi_fuzz.errors import FaultFound

PARTITIONERS = "tests/support/partitioners.py"
PROGRAM = """
import torch
def program(x): return x.sin().cos()
def example_inputs(): return (torch.ones(3, requires_grad=True),)
"""


def trained():
    return magi_fuzz.import_program(lambda x: x.sin().cos(), torch.ones(3, requires_grad=True))


def test_a_fault_is_shrunk_saved_shown_and_seen_to_be_gone(project, repository, command):
    source = shutil.copy(repository / PARTITIONERS, project / "partitioners.py")
    (project / "one.py").write_text(PROGRAM)
    result = command("check one.py --backend eager --pass partitioners.py:Doubling --json summary.json")
    assert (result.code, "the gradient of x" in result.out) == (1, True)
    (script,) = project.glob("corpus/*/gradient-*.py")
    assert "magi_fuzz" not in script.read_text()
    assert "Backward graph after the pass" in command("show", script.with_suffix(".json")).out
    assert json.loads((project / "summary.json").read_text())["findings"][0]["repro_exit_code"] == 1
    source.write_text(source.read_text() + "Doubling = Scaling\n")
    assert subprocess.run([sys.executable, script]).returncode == 0


@pytest.mark.parametrize("sound", [min_cut_rematerialization_partition, default_partition, f"{PARTITIONERS}:Scaling"])
def test_a_sound_partitioner_is_reached_and_is_clean(sound):
    assert magi_fuzz.fuzz(sound, cases=4, seed=1).decided >= 3


@pytest.mark.parametrize(("name", "kind"), [("tripling", "gradient"), ("raising", "crash")])
def test_a_plain_function_is_a_partitioner(name, kind):
    with pytest.raises(FaultFound) as found:
        magi_fuzz.check(trained(), f"{PARTITIONERS}:{name}")
    assert (found.value.kind, found.value.blame) == (kind, "pass")


def test_the_compiled_lane_calls_it_at_inductors_hook():
    hooks = []

    def partition(joint_module, joint_inputs, **kwargs):
        hooks.append(torch._inductor.config.custom_partitioner_fn)
        return min_cut_rematerialization_partition(joint_module, joint_inputs, **kwargs)

    assert magi_fuzz.check(trained(), partition, backend="inductor")
    assert len(hooks) == 2 and all(hooks)


def test_without_gradients_it_is_not_called():
    assert not magi_fuzz.check(magi_fuzz.import_program(torch.sin, torch.ones(3)), default_partition)
