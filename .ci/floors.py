"""Prints `name==version` for the lowest version of each library that pyproject.toml allows.

`floors.py torch` prints that one. Otherwise torch is left out, since it is several GB.
"""

import re
import sys
import tomllib
from pathlib import Path

document = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = document["project"]
# The linters in `dev` never run beside a user's libraries, and need a newer rich.
extras = [each for name, group in project["optional-dependencies"].items() if name != "dev" for each in group]
requirements = [*document["build-system"]["requires"], *project["dependencies"], *extras]
floors = {found.groups() for each in requirements if (found := re.match(r"([\w.-]+)[^;]*?>=\s*([\w.]+)", each))}
wanted = set(sys.argv[1:]) or {name for name, _ in floors} - {"torch"}
for name, version in sorted(floors):
    if name in wanted:
        print(f"{name}=={version}")
