# crash fault in Triton:
# Triton raises RuntimeError: PassManager::run failed
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import copy
import json
import sys
import traceback

try:
    from magi_fuzz import kir
    from magi_fuzz.backends import emulation
except ImportError:
    traceback.print_exc()
    sys.exit(2)

# def kernel(z: int32[]):
#     for i in range(0, program_id(0)):
#         z[0] = div(0, 0)
LAUNCH = """
{
  "grid": [1],
  "block": 1,
  "parameters": [{"name": "z", "dtype": "int32", "values": [0]}],
  "body": [
    [
      "for",
      "i",
      ["const", 0, "int32"],
      ["program-id", 0],
      [
        [
          "store",
          "z",
          ["const", 0, "int32"],
          ["binary", "div", ["const", 0, "int32"], ["const", 0, "int32"]],
          null
        ]
      ],
      1
    ]
  ]
}
"""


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
        passes = []
        emulation.run_launch(kir.Launch(kir.Kernel((), 1, []), (1,), {}))  # whether Triton works here at all
    except Exception:
        traceback.print_exc()
        return 2
    try:
        kernel = rewritten(passes, launch.kernel)
        print(kir.to_triton(kernel))
        assert (tuple(kernel.parameters), kernel.block) == (launch.kernel.parameters, launch.kernel.block)
        buffers = emulation.run_launch(kir.Launch(kernel, launch.grid, launch.arguments))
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
