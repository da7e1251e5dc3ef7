"""`corpus list` and `corpus merge`."""

import cProfile
import json
import pstats
import shutil
from dataclasses import replace

from faults import NEGATION
from saving import save

from magi_fuzz.corpus.store import read_case
from magi_fuzz.program.inputs import TensorInput

LARGER = replace(NEGATION, calls=({"x": TensorInput("float32", (2,), (1.0, 5.0))},))


def test_the_list_puts_new_cases_first_and_goes_on_past_a_bad_file(project, command):
    assert (command("corpus list").out, command("corpus list --corpus absent").code) == ("There are no cases.\n", 2)
    save(project, "value", "known", 1, note="see\n\x1b[31m#12")
    save(project, "dtype", "new", 2, "dtype")
    (project / "corpus/broken.json").write_text("{")
    result = command("corpus list")
    assert [line.split()[:3] for line in result.out.splitlines()[1:3]] == [
        ["000002", "new", "dtype"],
        ["000001", "known", "value"],
    ]
    assert "# see \\x1b[31m#12\n2 cases: 1 new, 1 known" in result.out
    assert (result.code, "broken.json" in result.err) == (2, True)
    command("corpus list --status KNOWN --kind value --json list.json")
    assert [entry["case"] for entry in json.loads((project / "list.json").read_text())] == [
        "corpus/planted/value-000001.json"
    ]


def test_listing_takes_work_in_proportion_to_the_cases(project, command):
    first, calls = save(project, "value"), []
    for count in (50, 500):
        for number in range(count):
            shutil.copyfile(first, first.with_stem(f"value-{number:06x}x"))
        with cProfile.Profile() as profile:
            assert f"{count + 1} cases" in command("corpus list").out
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] < 11 * calls[0]


def test_merging_keeps_one_case_for_each_fault_and_what_people_wrote(project, command):
    kept = save(project, "dtype", "new", 1, "dtype", note="ours")
    save(project / "a", "dtype", "known", 2, "dtype", {"program": LARGER}, note="theirs")
    save(project / "a", "shape", "new", 3, "shape")
    save(project / "b", "shape", "new", 4, "shape")
    save(project / "b", "sound", "fixed", 1, "dtype")
    (project / "b/corpus/cut.json").write_text('{"format"')
    sources = {path: path.read_bytes() for folder in "ab" for path in (project / folder).rglob("*.json")}

    result = command("corpus merge a b")
    assert (result.code, "cut.json" in result.err, "2 cases added, 2 already there" in result.out) == (2, True, True)
    cases = {path: read_case(path) for path in (project / "corpus").rglob("*.json")}
    assert sorted((each.case.target.name, each.status) for each in cases.values()) == [
        ("planted.py:dtype", "known"),
        ("planted.py:shape", "new"),
        ("planted.py:sound", "fixed"),
    ]
    assert (cases[kept].note, len({each.id for each in cases.values()})) == ("ours\ntheirs", 3)
    assert "load('../../planted.py'" in (project / "corpus/shape/shape-000003.py").read_text()
    assert all(path.read_bytes() == content for path, content in sources.items())

    assert "0 cases added, 4 already there" in command("corpus merge a b").out
    assert {path: read_case(path) for path in (project / "corpus").rglob("*.json")} == cases
