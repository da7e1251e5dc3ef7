"""The scripts in released-scripts/ were written by release 3dc451b, one for each sort of import. Never edit them."""

import json
import subprocess
import sys
from pathlib import Path

import torch

FROZEN = Path(__file__).parent / "released-scripts"
# In one process, with the emulator's last, since its patches stay.
RUN_ALL = """
import json, runpy, sys
print(json.dumps([runpy.run_path(script)["main"]() for script in sys.argv[1:]]))
"""


def test_they_still_run():
    on_gpu, has_fuser = torch.cuda.is_available(), hasattr(torch.jit, "enable_onednn_fusion")
    expected = {"plain_pass": 1, "target": 1, "kernel_target": 1, "built_in": 0, "kernel_triton": 0 if on_gpu else 2}
    expected |= {"onednn": 0} if has_fuser and torch.__version__ < "2.16" else {}
    expected |= {"emulated": 0, "kernel_emulated": 0}
    scripts = [FROZEN / f"{name}.py" for name in expected]
    child = subprocess.run([sys.executable, "-c", RUN_ALL, *scripts], capture_output=True, text=True, check=True)
    assert dict(zip(expected, json.loads(child.stdout.splitlines()[-1]), strict=True)) == expected
    assert "AttributeError" not in child.stderr
