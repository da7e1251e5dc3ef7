import pytest

from magi_fuzz.errors import UsageError
from magi_fuzz.settings import load_settings, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (90, 90), ("90s", 90), ("10m", 600), ("1.5h", 5400), ("1h30m", 5400), ("2 M", 120)],
)
def test_durations(text, seconds):
    assert parse_duration(text, "--budget") == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "ten", "5d", "m", "1m1h", "nan", True])
def test_bad_durations(text):
    with pytest.raises(UsageError, match=r"--budget .* not a length of time"):
        parse_duration(text, "--budget")


def configured(folder, text, **flags):
    (folder / "pyproject.toml").write_bytes(text.encode())
    (below := folder / "below").mkdir(exist_ok=True)
    return load_settings({name.replace("_", "-"): value for name, value in flags.items()}, below)


def test_the_budget_has_a_default_only_without_a_case_count(tmp_path):
    assert (configured(tmp_path, "").budget, configured(tmp_path, "", cases=5).budget) == (60, None)


def test_flags_win_and_each_path_is_relative_to_where_it_was_written(tmp_path):
    text = '[tool.magi-fuzz]\nbudget = "5m"\nseed = 1\ncorpus = "bugs"\npass = ["lib/mine.py:run"]\n'
    settings = configured(tmp_path, text, seed=0, json="out.json")
    assert (settings.budget, settings.seed, settings.passes) == (300, 0, ("lib/mine.py:run",))
    assert (settings.corpus, settings.json) == (tmp_path / "bugs", tmp_path / "below/out.json")
    assert configured(tmp_path, text, **{"pass": ["p.py:f"]}).passes == ("below/p.py:f",)
    assert configured(tmp_path, text, no_pass=True).passes == ()


def test_a_file_saved_on_windows_and_typed_loosely_reads_the_same(tmp_path):
    text = '\ufeff[tool.magi_fuzz]\r\nMax_Findings = 2\r\npass = "Remove_Item"\r\nfail-on = "Signed_Zero, compiler"\r\n'
    settings = configured(tmp_path, text)
    assert (settings.max_findings, settings.passes) == (2, ("remove-item",))
    assert settings.fail_on == ("signed-zero", "compiler")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('budgte = "5m"', "unknown key 'budgte'. Did you mean budget"),
        ('workers = "two"', "workers must be"),
        ("device = 'tpu'", "auto, cpu, cuda or cuda:N"),
        ("pass = 'mine.py'", "as in mine.py:run"),
        ("pass = 'remove-item'\nno-pass = true", "cannot be used together"),
        ("budget = ", "cannot read .*pyproject.toml"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, line, message):
    with pytest.raises(UsageError, match=message):
        configured(tmp_path, f"[tool.magi-fuzz]\n{line}\n")
