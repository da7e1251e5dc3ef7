"""Custom ops with a reference: where the kernel is absent, and where it is there."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import magi_fuzz
from magi_fuzz import FaultFound, Target, UsageError, import_program
from magi_fuzz.program.checked import is_defined
from magi_fuzz.targets.loading import as_pass
from magi_fuzz.targets.op_contracts import OpContracts

aten = torch.ops.aten
library = torch.library.Library("referenced", "FRAGMENT")


def launches_a_gpu_kernel(x, slope=0.5):
    raise RuntimeError("0 active drivers")


def fake(x, slope=0.5):
    torch._check(x.dim() < 3)
    return torch.empty_like(x)


KERNELS = {
    "absent": ("CUDA", F.leaky_relu),
    "everywhere": ("CompositeExplicitAutograd", launches_a_gpu_kernel),
    "right": ("CPU", lambda x, slope=0.5: torch.where(x > 0, x, x * slope)),
    "wrong": ("CPU", lambda x, slope=0.5: x.relu()),
}
for name, (key, kernel) in KERNELS.items():
    library.define(f"{name}(Tensor x, float slope=0.5) -> Tensor")
    library.impl(name, kernel, key)
    torch.library.register_fake(f"referenced::{name}", fake)
library.define("norm_(Tensor(a!) x, Tensor weight) -> ()")
torch.library.register_fake("referenced::norm_", lambda x, weight: None)
X = torch.tensor([-1.3, 2.0])


def fusing(name, keeps_slope=True):
    op = getattr(torch.ops.referenced, name).default

    def fuse(graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_function", target=aten.leaky_relu.default):
            node.target, node.args = op, node.args[: 1 + keeps_slope]

    return Target(fuse, stage="aten", gradients=False, references={op: F.leaky_relu})


def leaky(slope):
    return import_program(lambda x: F.leaky_relu(x, slope), X)


@pytest.mark.parametrize("name", ["absent", "everywhere", "right"])
def test_a_reference_gives_a_verdict_wherever_the_kernel_is(name):
    assert magi_fuzz.check(leaky(0.25), fusing(name))
    assert magi_fuzz.check(leaky(0.5), fusing(name, keeps_slope=False))  # the schema's default, not the function's
    with pytest.raises(FaultFound, match=r"at aten, output 0 is -0\.65"):
        magi_fuzz.check(leaky(0.25), fusing(name, keeps_slope=False))


def test_a_kernel_that_differs_from_its_reference_is_named():
    with pytest.raises(FaultFound, match="the kernel of referenced::wrong differs from its reference"):
        magi_fuzz.check(leaky(0.25), fusing("wrong"))


def test_a_wrong_kernel_is_saved_and_its_script_follows_the_kernel(project, fuzz):
    with open(__file__) as file:
        source = file.read() + "\n\ntarget = fusing('wrong')\n"
    (project / "kernels.py").write_text(source)
    _, summary = fuzz("--pass kernels.py:target --backend eager --workers 1 --seed 1 --cases 60 --max-findings 1")
    (finding,) = summary["findings"]
    assert (finding["kind"], finding["ops"], finding["repro_exit_code"]) == ("value", 1, 1)
    (project / "kernels.py").write_text(source.replace("x.relu()", "F.leaky_relu(x, slope)"))
    assert subprocess.run([sys.executable, finding["repro"]], capture_output=True).returncode == 0


def test_calls_keep_to_the_fake_kernel_and_to_what_the_examples_have_in_common():
    norm = torch.ops.referenced.norm_
    as_pass(fusing("absent"))
    as_pass(Target(lambda graph: None, references={norm: lambda x, weight: x.mul_(weight)}))

    def normed(*shapes):
        return import_program(lambda x, weight: norm(x, weight), *map(torch.ones, shapes))

    contracts = OpContracts([norm.default], [normed((2, 4), (4,))])
    assert [contracts.allow(normed(*each)) for each in (((5, 3, 2), (2,)), ((2, 4), (2, 4)), ((2, 4), (1,)))] == [
        *(True, False, False)
    ]
    program = import_program(lambda x: torch.ops.referenced.absent(x), torch.ones(2, 2))
    assert is_defined(program)
    assert not is_defined(replace(program, calls=({"x0": replace(program.calls[0]["x0"], shape=(1, 2, 2))},)))


def test_a_mistake_in_the_references_is_named():
    with pytest.raises(ValueError, match="references is a dict"):
        Target(print, references=[F.relu])
    with pytest.raises(UsageError, match="references holds 'my_op', which is not an op"):
        as_pass(Target(print, references={"my_op": F.relu}))
