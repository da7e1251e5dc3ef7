"""defer-size-check: ask a later tensor for its size, so that the query does not stand between a producer and its user.

    b = f(x); n = b.size(); c = b.relu()   ->   b = f(x); c = b.relu(); n = c.size()

Each tensor has at most one heir, so heirs form chains, and one search finds where a query's repeated moves would end.
The idea is that of PyTorch's oneDNN fuser.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from magi_fuzz.passes import calls, metadata
from magi_fuzz.passes.base import GraphPass
from magi_fuzz.passes.mutations import Mutations, written_by


class DeferSizeCheck(GraphPass):
    """Moves `size`, `shape` and `sym_size` past shape-preserving unary elementwise ops."""

    def would_rewrite(self, graph: Graph, outermost: Graph) -> bool:
        return bool(_plan(graph))

    def rewrite(self, graph: Graph, outermost: Graph) -> bool:
        moves = _plan(graph)
        # Backwards, so that queries which end at one tensor keep their order.
        for move in reversed(moves):
            move.query.replace_input_with(move.query.all_input_nodes[0], move.tensor)
            for node in reversed((move.query, *move.checks)):
                move.tensor.append(node)
        return bool(moves)


@dataclass(frozen=True)
class _Move:
    query: Node
    # What the query asks from now on, and comes right after.
    tensor: Node
    # The run-time assertions on the size, and their arithmetic, that go with it.
    checks: list[Node]


# Guards


def _keeps_shape(user: Node) -> bool:
    """One tensor goes in, with literals at most, and a new one of its shape comes out."""
    return calls.is_elementwise(user) and len(user.all_input_nodes) == 1 and not written_by(user)


def _shape_holds_until(tensor: Node, last: Node, mutations: Mutations) -> bool:
    """`unsqueeze_` or `resize_` on another name for the tensor would give its heir another shape than was asked for."""
    return not mutations.is_restructured_between(tensor, last)


def _last_before_use(chain: list[Node], first_use: int, position: dict[Node, int]) -> Node:
    """A query must stay before whatever uses its answer."""
    return chain[bisect_left(chain, first_use, key=position.__getitem__) - 1]


# Planning


def _is_query(node: Node) -> bool:
    return calls.op_name(node) in calls.SIZE_QUERIES and node.all_input_nodes == [calls.subject(node)]


def _heir(tensor: Node, mutations: Mutations) -> Node | None:
    """The first of the tensor's other users, if it can answer for the tensor."""
    others = [user for user in tensor.users if not _is_query(user)]
    if not others or not all(map(_keeps_shape, others)):
        return None
    heir = min(others, key=mutations.position.__getitem__)
    last = max([heir, *filter(_is_query, tensor.users)], key=mutations.position.__getitem__)
    return heir if _shape_holds_until(tensor, last, mutations) else None


def _checks_by_query(graph: Graph) -> defaultdict[Node, list[Node]]:
    """Tracing asserts a data-dependent size's range as soon as it is known. Those are not uses that hold it back."""
    owners: dict[Node, Node] = {}
    for node in graph.nodes:
        is_arithmetic = isinstance(metadata.recorded_value(node), torch.types.py_sym_types)
        if _is_query(node):
            owners[node] = node
        elif is_arithmetic or calls.op_name(node) == "_assert_scalar":
            found = {owners.get(operand) for operand in node.all_input_nodes}
            if len(found) == 1 and (owner := found.pop()):
                owners[node] = owner
    checks: dict[Node, Node] = {}
    for node, owner in reversed(owners.items()):
        if node is not owner and all(user in checks for user in node.users):
            checks[node] = owner
    by_query: defaultdict[Node, list[Node]] = defaultdict(list)
    for node, owner in reversed(checks.items()):
        by_query[owner].append(node)
    return by_query


def _plan(graph: Graph) -> list[_Move]:
    queries = list(filter(_is_query, graph.nodes))
    if not queries:
        return []
    mutations, checks = Mutations(graph), _checks_by_query(graph)
    position = mutations.position
    chains: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        chain = chains.setdefault(node, [node])
        if heir := _heir(node, mutations):
            chain.append(heir)
            chains[heir] = chain
    moves = []
    for query in queries:
        asked, followers = query.all_input_nodes[0], set(checks[query])
        first_use = min((position[user] for user in query.users if user not in followers), default=len(position))
        tensor = _last_before_use(chains[asked], first_use, position)
        if tensor is not asked:
            moves.append(_Move(query, tensor, [each for each in checks[query] if position[each] < position[tensor]]))
    return moves
