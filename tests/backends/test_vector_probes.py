from types import SimpleNamespace

from magi_fuzz.backends import vector_probes


def test_only_a_probe_that_worked_is_remembered(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    probed = []
    monkeypatch.setattr(vector_probes, "_check_build", lambda isa, code: probed.append(code) or code == "works")
    isa = SimpleNamespace(build_arch_flags=lambda: "-mavx2")
    assert [vector_probes._remembered(isa, code) for code in ("works", "fails") * 2] == [True, False] * 2
    assert probed == ["works", "fails", "fails"]
