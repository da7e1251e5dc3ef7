from hypothesis import find, given, settings
from kernel_building import launches

from magi_fuzz import kernels, kir
from magi_fuzz.kir import nodes
from magi_fuzz.kir.traversal import node_names
from magi_fuzz.kir.verifier import verify_launch

SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@SEEDED
@given(kernels())
def test_drawn_kernels_verify_and_are_defined(launch):
    verify_launch(launch)
    assert set(kir.run(launch, strict=True)) <= set(launch.arguments)


def test_the_strategy_shrinks():
    launch = find(kernels(), lambda launch: "ForLoop" in node_names(launch.kernel), settings=SEEDED)
    assert len(list(kir.statements(launch.kernel.body))) <= 3


def test_every_node_and_every_sort_of_loop_is_reached():
    made = launches(400, "reach") + launches(20, "reach", large=True)
    names = set().union(*(node_names(launch.kernel) for launch in made))
    classes = {"Const", "Var", "ProgramId", "Lanes", "Select", "Cast", "Splat", "Load", "Let", "Assign", "Store"}
    assert names == {*classes, "ForLoop", "IfThenElse", *nodes.UNARY, *nodes.BINARY, *nodes.REDUCTIONS}
    loops = [each for launch in made for each in kir.statements(launch.kernel.body) if isinstance(each, kir.ForLoop)]
    assert {None, range(0), range(3)} <= {loop.constant_range for loop in loops}
    assert any(isinstance(inner, kir.ForLoop) for loop in loops for inner in loop.body)
    assert max(launch.kernel.block for launch in made) > 128
