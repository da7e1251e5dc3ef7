# value fault in frozen_passes.py:kernel_target at kernel:
# output 0 is wrong
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import copy
import functools
import importlib.util
import json
import sys
import traceback
from pathlib import Path

try:
    from magi_fuzz import kir
    from magi_fuzz.targets.loading import as_pass
except ImportError:
    traceback.print_exc()
    sys.exit(2)

# def kernel(x: float32[], y: int64[], n: int32):
#     let a = splat(0.5)
#     for i in range(n, 0, -1):
#         a = a + x[lanes + i if lanes < n else -2.0]
#     if program_id(0) == 0:
#         y[0] = int64(sum(abs(a)))
#     else:
#         y[1 if n > 0] = select(True, int64(9223372036854775807), int64(0))
LAUNCH = """
{
  "grid": [2],
  "block": 2,
  "parameters": [
    {"name": "x", "dtype": "float32", "values": [1.0, 2.0, "-0.0", 4.0]},
    {"name": "y", "dtype": "int64", "values": [0, "-9223372036854775808"]},
    {"name": "n", "dtype": "int32", "scalar": 2}
  ],
  "body": [
    ["let", "a", ["splat", ["const", 0.5, "float32"]]],
    [
      "for",
      "i",
      "n",
      ["const", 0, "int32"],
      [
        [
          "assign",
          "a",
          [
            "binary",
            "add",
            "a",
            [
              "load",
              "x",
              ["binary", "add", ["lanes"], "i"],
              ["binary", "lt", ["lanes"], "n"],
              ["const", -2.0, "float32"]
            ]
          ]
        ]
      ],
      -1
    ],
    [
      "if",
      ["binary", "eq", ["program-id", 0], ["const", 0, "int32"]],
      [
        [
          "store",
          "y",
          ["const", 0, "int32"],
          ["cast", ["reduce", "sum", ["unary", "abs", "a"]], "int64"],
          null
        ]
      ],
      [
        [
          "store",
          "y",
          ["const", 1, "int32"],
          [
            "select",
            ["const", true, "bool"],
            ["const", "9223372036854775807", "int64"],
            ["const", 0, "int64"]
          ],
          ["binary", "gt", "n", ["const", 0, "int32"]]
        ]
      ]
    ]
  ]
}
"""


@functools.cache
def load_file(path):
    spec = importlib.util.spec_from_file_location("under_test" if path.stem in sys.modules else path.stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(source, folders):
    here = Path(__file__).resolve().parent
    for folder in folders:
        sys.path.insert(0, str(here / folder))
    return load_file(here / source) if source.endswith(".py") else importlib.import_module(source)


def rewritten(passes, kernel):
    kernel = copy.deepcopy(kernel)
    for function in passes:
        result = function(kernel)
        kernel = result if isinstance(result, kir.Kernel) else kernel
    kir.verify(kernel)
    return kernel


def main():
    try:
        launch = kir.from_json(json.loads(LAUNCH))
        expected = {name: values.tolist() for name, values in kir.run(launch).items()}
        source_0 = load('frozen_passes.py', ['.'])
        passes = [as_pass(source_0.kernel_target).on_kernel]
    except Exception:
        traceback.print_exc()
        return 2
    try:
        kernel = rewritten(passes, launch.kernel)
        print(kernel)
        assert (tuple(kernel.parameters), kernel.block) == (launch.kernel.parameters, launch.kernel.block)
        buffers = kir.run(kir.Launch(kernel, launch.grid, launch.arguments))
        actual = {name: values.tolist() for name, values in buffers.items()}
        assert actual == expected, f"the buffers differ\nexpected: {expected}\nactual:   {actual}"
    except (Exception, SystemExit):
        traceback.print_exc()
        print("The fault is there.")
        return 1
    print("The fault is gone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
