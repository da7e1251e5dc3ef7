import re
import shutil
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import magi_fuzz
from magi_fuzz.errors import FaultFound, NothingTested, UsageError

FLAGS = "--backend eager --workers 1 --seed 1 --no-cache"
TABLES = "tests/support/tables.py"


@pytest.fixture
def tables(project, repository):
    return shutil.copy(repository / TABLES, project / "tables.py")


def test_each_wrong_entry_is_one_finding_that_names_it(tables, fuzz, command):
    result, summary = fuzz(f"--pass tables.py:two_wrong {FLAGS} --cases 80")
    findings = {re.search(r"entry for (\S+)", each["title"])[1]: each for each in summary["findings"]}
    failing = [each for each in summary["findings"] if each["kind"] != "signed-zero"]
    assert (result.code, len(failing)) == (1, 2)
    assert findings["aten.leaky_relu_backward"]["kind"] == "gradient"
    assert [(each["ops"], each["repro_exit_code"]) for each in failing] == [(1, 1)] * 2
    softplus = findings["aten.softplus.default"]
    assert "aten.log1p" in command("show", softplus["case"]).out.partition("after the pass")[2]
    assert command("replay").code == 1
    tables.write_text(tables.read_text() + "two_wrong = sound\n")
    assert subprocess.run([sys.executable, softplus["repro"]]).returncode == 0


def test_a_composite_op_is_tested_through_export(tables, fuzz):
    result, summary = fuzz(f"--pass tables.py:forgets_bias {FLAGS} --cases 100 --max-findings 1")
    (finding,) = summary["findings"]
    assert "at export, the entry for aten.linear.default is wrong" in result.out
    assert (result.code, finding["ops"], finding["repro_exit_code"]) == (1, 1, 1)


def test_a_target_describes_a_table(tables, fuzz):
    result, summary = fuzz(f"--pass tables.py:described {FLAGS} --cases 100 --max-findings 1")
    assert (result.code, summary["findings"][0]["repro_exit_code"], "float64" in result.out) == (1, 1, True)


@pytest.mark.parametrize("name", ["sound", "sound_composite", "tolerant"])
def test_a_sound_table_is_aimed_at_and_is_clean(name):
    assert magi_fuzz.fuzz(f"{TABLES}:{name}", cases=240, seed=1).decided > 120


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("wrong_custom", "tables.scaled.default is wrong"),
        ("approximate", "aten.gelu is wrong"),
        ("untraceable", r"aten.silu.default is wrong: it, at tables.py:\d+, raises"),
    ],
)
def test_a_fault_is_found(name, says):
    with pytest.raises(FaultFound, match=says):
        magi_fuzz.fuzz(f"{TABLES}:{name}", cases=200, seed=1)


def test_an_entry_that_declines_has_not_fired():
    with pytest.raises(NothingTested, match="changed none"):
        magi_fuzz.fuzz(f"{TABLES}:declines", cases=15, seed=1)


def test_a_view_that_needs_eagers_layout_is_no_fault():
    program = magi_fuzz.import_program(lambda x: x.t().neg().t().view(-1), torch.ones(2, 3))
    assert magi_fuzz.check(program, f"{TABLES}:sound")
    with pytest.raises(NothingTested, match="layout"):
        magi_fuzz.check(program, f"{TABLES}:sound", backend="aot-eager")


def test_the_table_of_torch_export_is_a_table():
    program = magi_fuzz.import_program(lambda x: F.linear(x, x), torch.ones(2, 3))
    assert magi_fuzz.check(program, torch.export.default_decompositions(), stage="export", backend="aot-eager")


def test_a_reduction_that_does_not_exist_is_outside_the_contract():
    loss = torch.ops.aten.soft_margin_loss.default
    program = magi_fuzz.import_program(lambda x: loss(x, x, 3), torch.ones(1))
    with pytest.raises(UsageError, match="no such reduction"):
        magi_fuzz.check(program, {loss: torch._decomp.decomposition_table[loss]})


def test_check_judges_a_file(tables, project, command):
    (project / "one.py").write_text(
        "import torch\n"
        "def program(x): return torch.nn.functional.softplus(x, threshold=1)\n"
        "def example_inputs(): return (torch.full((3,), 2.0),)\n"
    )
    codes = [command(f"check one.py --backend eager --pass tables.py:{name}").code for name in ("sound", "two_wrong")]
    assert codes == [0, 1]


@pytest.mark.parametrize(
    ("table", "says"),
    [({}, "is empty"), ({"add": torch.add}, "key 'add' is not an op"), ({torch.ops.aten.add: 1}, "cannot be called")],
)
def test_a_malformed_table_is_refused(table, says):
    with pytest.raises(UsageError, match=says):
        magi_fuzz.fuzz(table, cases=1)


def test_a_table_is_no_part_of_a_pipeline(tables, command):
    result = command(f"run --pipeline tables.py:sound,tables.py:declines {FLAGS}")
    assert (result.code, "is tested alone" in result.err) == (2, True)
