"""What the kernel passes have in common."""

from typing import ClassVar

from magi_fuzz.kir import Binary, Const, Expression, ForLoop, Kernel, Load, Mutator, expressions


class KernelPass(Mutator):
    stages: ClassVar[tuple[str, ...]] = ("kernel",)
    # Such a pass walks again and again, until nothing changes.
    idempotent: ClassVar[bool] = True

    def __call__(self, kernel: Kernel) -> None:
        while self.mutate(kernel) and self.idempotent:
            pass


def _may_fault(node: Expression) -> bool:
    if isinstance(node, Binary) and node.op in ("div", "rem"):
        return not isinstance(node.right, Const) or node.right.value in (0, -1)
    return isinstance(node, Load)


def can_run_before(expression: Expression, loop: ForLoop) -> bool:
    """Whether it is safe to evaluate ahead of the loop what each trip evaluates. There may be no trip at all."""
    return bool(loop.constant_range) or not any(map(_may_fault, expressions(expression)))
