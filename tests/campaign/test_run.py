"""Whole runs, as a user makes them."""

import json

QUICK = "--stage dynamo --backend eager --workers 1 --no-cache"


def test_a_finding_is_shrunk_told_saved_and_replayed(project, command, fuzz):
    result, summary = fuzz(f"--pass planted.py:dtype {QUICK} --cases 200 --seed 1")
    (finding,) = summary["findings"]
    assert (result.code, summary["format"], summary["seed"], summary["cases"]) == (1, 1, 1, 200)
    assert 0 < finding["hits"] <= summary["fired"] < 200
    assert finding.items() >= {"target": "planted.py:dtype", "kind": "dtype", "blame": "pass", "ops": 1}.items()
    assert finding["new"]
    assert (project / finding["repro"]).is_file()
    for part in (
        "After planted.py:dtype at dynamo, output 0 is float64, expected float32.",
        "    def program(x):\n        return -x\n\n    x = torch.tensor(1.0)\n",
        "expected: float32[] = [-1.0]\n    actual:   float64[] = [-1.0]",
        f"magi-fuzz replay {finding['case']}",
    ):
        assert part in result.out
    assert command(f"replay {finding['case']}").code == 1

    result, summary = fuzz(f"--pass planted.py:dtype {QUICK} --cases 200 --seed 2")
    assert (result.code, [(f["id"], f["new"]) for f in summary["findings"]]) == (1, [(finding["id"], False)])


def test_a_known_fault_fails_no_run_and_hides_no_other_of_its_kind(project, command, fuzz):
    mine = project / "mine.py"
    mine.write_text("import planted\n\ndef run(graph):\n    planted.value(graph)\n")
    flags = f"--pass mine.py:run {QUICK}"
    _, summary = fuzz(f"{flags} --cases 120 --seed 0")
    for finding in summary["findings"]:
        assert command(f"corpus mark {finding['id']} known").code == 0
    (known,) = summary["findings"]
    for seed in range(1, 6):
        result, summary = fuzz(f"{flags} --cases 80 --seed {seed}")
        assert (result.code, [finding["id"] for finding in summary["findings"]]) == (0, [known["id"]])

    mine.write_text("# Every line has moved.\n\n" + mine.read_text() + "    planted.wrong_product(graph)\n")
    result, summary = fuzz(f"{flags} --cases 150 --seed 6")
    assert result.code == 1
    assert {("value", False), ("value", True)} <= {(f["kind"], f["new"]) for f in summary["findings"]}


def test_the_naive_example_shows_its_faults_in_a_few_small_reports(fuzz):
    result, summary = fuzz(f"--pass naive_remove_item.py:run {QUICK} --cases 1200 --seed 1")
    findings = summary["findings"]
    assert result.code == 1
    assert {"shape", "dtype", "value", "type", "gradient"} <= {finding["kind"] for finding in findings}
    assert len(findings) <= 12
    assert max(finding["ops"] for finding in findings) <= 4


def test_the_built_in_pass_is_cleared_in_both_lanes_at_both_stages(project, fuzz):
    result, summary = fuzz("--pass remove-item --backend aot-eager --device cpu --workers 1 --cases 600 --seed 1")
    assert (result.code, [f for f in summary["findings"] if f["blame"] == "pass"]) == (0, [])
    assert [target["stage"] for target in summary["targets"]] == ["dynamo", "aten"]
    assert all(target["fired"] > 0.3 * target["cases"] for target in summary["targets"])
    assert 0 < summary["compiled"] < summary["fired"] / 10
    assert (project / ".magi-fuzz/programs.json").is_file()


def test_two_workers_share_the_cases_and_report_a_fault_once(fuzz):
    result, summary = fuzz("--pass planted.py:dtype --stage dynamo --backend eager --workers 2 --cases 200 --seed 1")
    assert (result.code, summary["cases"], len(summary["findings"])) == (1, 200, 1)


def test_by_default_each_built_in_is_fuzzed_at_both_stages_and_all_as_a_pipeline(fuzz):
    result, summary = fuzz("--backend eager --workers 1 --cases 400 --seed 1 --no-cache")
    names = ["remove-item", "defer-size-check", "constant-folding", "reshape-remove"]
    expected = [(name, stage) for name in (*names, ",".join(names)) for stage in ("dynamo", "aten")]
    names = ["loop-unroll", "loop-hoist", "loop-unswitch", "dead-store-remove"]
    expected += [(name, "kernel") for name in (*names, ",".join(names))]
    assert [(target["target"], target["stage"]) for target in summary["targets"]] == expected
    assert (result.code, summary["findings"]) == (0, [])
    assert "all in random orders at aten: 27 cases" in result.out


def test_a_pipelines_finding_names_the_first_pass_after_which_it_is_wrong(command, fuzz):
    names = ("wrong_backward", "marks_negations", "idle", "mishandles_marked_negations", "sound")
    result, summary = fuzz(
        f"--pipeline {','.join(f'planted.py:{name}' for name in names)} {QUICK} --cases 120 --seed 1 --max-findings 1"
    )
    assert (result.code, {(finding["target"], finding["culprit"]) for finding in summary["findings"]}) == (
        1,
        {
            (
                "planted.py:marks_negations,planted.py:mishandles_marked_negations",
                "planted.py:mishandles_marked_negations",
            )
        },
    )
    assert "After planted.py:mishandles_marked_negations at dynamo (given the graph that planted.py:marks" in result.out
    assert command("replay").code == 1


def test_a_pass_that_is_wrong_alone_has_one_finding_in_and_out_of_a_pipeline(fuzz):
    _, summary = fuzz(
        f"--pass planted.py:dtype --pipeline reshape-remove,planted.py:dtype {QUICK} --cases 240 --seed 1"
    )
    assert [finding["target"] for finding in summary["findings"]] == ["planted.py:dtype"]


def test_a_guard_fault_is_found_unaided_and_keeps_two_calls(project, command, fuzz):
    result, summary = fuzz(f"--pass planted.py:bakes_in_sizes {QUICK} --cases 150 --seed 1 --max-findings 1")
    (finding,) = summary["findings"]
    assert (result.code, finding["kind"]) == (1, "guard")
    assert finding["ops"] <= 3
    assert "# compiled with dynamic=True\n    # call 1" in result.out
    assert len(json.loads((project / finding["case"]).read_text())["program"]["calls"]) == 2
    assert command("replay").code == 1


def test_a_seed_gives_the_same_run(fuzz):
    def outcome(seed, corpus):
        _, summary = fuzz(f"--pass planted.py:value {QUICK} --cases 60 --seed {seed} --no-shrink --corpus {corpus}")
        return summary["fired"], [(finding["id"], finding["hits"]) for finding in summary["findings"]]

    assert outcome(3, "a") == outcome(3, "b") != outcome(4, "c")


def test_a_signed_zero_fails_the_run_only_when_asked(fuzz):
    flags = f"--pass planted.py:signed_zero {QUICK} --cases 300 --seed 1"
    result, summary = fuzz(flags)
    assert (result.code, [finding["kind"] for finding in summary["findings"]]) == (0, ["signed-zero"])
    assert "Listed apart" in result.out
    assert fuzz(f"{flags} --fail-on signed-zero")[0].code == 1


def test_a_compilers_fault_fails_only_a_run_that_targets_the_compiler(command, fuzz):
    flags = "--backend planted.py:negation_dropping_backend --device cpu --workers 1 --no-cache --seed 1"
    result, summary = fuzz(f"--pass planted.py:sound --stage dynamo --cases 150 {flags}")
    assert (result.code, {finding["blame"] for finding in summary["findings"]}) == (0, {"compiler"})
    assert (command("replay").code, command("replay --fail-on compiler").code) == (0, 1)
    result, again = fuzz(f"--no-pass --cases 200 --max-findings 1 {flags}")
    assert (result.code, again["findings"][0]["blame"]) == (1, "compiler")
