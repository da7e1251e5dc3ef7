import os
import sys
from pathlib import Path

import pytest

from magi_fuzz.workers import fork_server

SUPPORT = Path(__file__).parents[1] / "support"
# Those that have loaded the strict device, which no other test should meet.
_servers = {}


@pytest.fixture(scope="session")
def strict_entry_point(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("site") / "strict_device-0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: strict-device\nVersion: 0\n")
    (folder / "entry_points.txt").write_text("[torch.backends]\nstrict = strict_device:install\n")
    (folder.parent / "strict_device.py").symlink_to(SUPPORT / "strict_device.py")
    return str(folder.parent)


@pytest.fixture
def strict(strict_entry_point, monkeypatch):
    """Workers and scripts have the device. This process does not."""
    monkeypatch.setattr(fork_server, "_servers", _servers)
    monkeypatch.setattr(sys, "path", [strict_entry_point, *sys.path])
    monkeypatch.setenv("PYTHONPATH", strict_entry_point, prepend=os.pathsep)
    return "strict:0"


@pytest.fixture(params=["strict", pytest.param("cuda", marks=pytest.mark.gpu)])
def accelerator(request, project):
    (project / "engine.py").write_text((SUPPORT / "engine.py").read_text())
    return request.getfixturevalue("strict") if request.param == "strict" else "cuda:0"
