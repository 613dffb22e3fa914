"""Statements that a Python loop wrote out one by one, rolled up into one computation on a stack.

Nodes are alike if they apply the same operations in the same order. The code that a host traces
and compiles for them then stays the same size, however many of them there are.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Inputs, Node
from exactdraw.tracing.operations import Op

# Stacking fewer nodes takes as many operations as it saves.
_FEWEST = 4

_Column = tuple[Node, ...]
"""Nodes that are alike, one from each turn of the loop."""


class Roll(NamedTuple):
    places: list[int]
    """Of some of the outputs."""
    node: Node
    """Those outputs along a new first axis, or the output itself if there is only one."""


def roll(be: Backend, outputs: Sequence[Node], inputs: Inputs) -> list[Roll]:
    """The `outputs` in groups that are computed together from `inputs`."""
    roller = _Roller(be, inputs)
    patterns = roller.patterns(outputs)
    groups = defaultdict(list)
    for place, node in enumerate(outputs):
        groups[patterns[node]].append(place)
    rolls = []
    for places in groups.values():
        if len(places) < _FEWEST:
            rolls += [Roll([place], outputs[place]) for place in places]
        else:
            rolls.append(Roll(places, roller.stack(tuple(outputs[place] for place in places))))
    return rolls


class _Roller:
    def __init__(self, be: Backend, inputs: Inputs) -> None:
        self._be = be
        self._inputs = inputs
        self._shared: dict[_Column, Node] = {}
        """The columns whose nodes are all equal, each with one of them."""
        self._stacks: dict[_Column, Node] = {}

    def patterns(self, outputs: Sequence[Node]) -> dict[Node, int]:
        """A number for each node, which is the same for those that are alike."""
        numbers: dict[Hashable, int] = {}
        found: dict[Node, int] = {}
        for node in graph.ancestry(outputs, self._args):
            args = tuple(found[arg] for arg in self._args(node))
            pattern = (node.shape, node.signature if args else _kind_of_leaf(node), args)
            found[node] = numbers.setdefault(pattern, len(numbers))
        return found

    def stack(self, column: _Column) -> Node:
        """The node that holds all of a column."""
        for each in self._unvisited(column):
            self._visit(each)
        return self._stacks.get(column) or self._joined((self._shared[column],) * len(column))

    def _args(self, node: Node) -> Sequence[Node]:
        """The arguments of a node that can be batched. Any other node is a leaf."""
        is_understood = node.is_elementwise or node.op is not Op.OTHER
        is_batched = is_understood and node.signature is not None and node.key not in self._inputs
        return node.args if is_batched else ()

    def _arg_columns(self, column: _Column) -> list[_Column]:
        if len(set(column)) == 1:
            return []
        return list(zip(*map(self._args, column), strict=True))

    def _unvisited(self, last: _Column) -> list[_Column]:
        """The columns that lead to `last`, each after its arguments."""
        found: dict[_Column, None] = {}
        waiting = [last]
        while waiting:
            column = waiting.pop()
            if not (column in found or column in self._shared or column in self._stacks):
                found[column] = None
                waiting += self._arg_columns(column)
        return sorted(found, key=lambda column: column[0].serial)

    def _visit(self, column: _Column) -> None:
        first = column[0]
        args = self._arg_columns(column)
        if all(arg in self._shared for arg in args) if args else self._are_equal(column):
            self._shared[column] = first
        elif args:
            is_stacked = [arg in self._stacks for arg in args]
            nodes = [self._stacks.get(arg) or self._shared[arg] for arg in args]
            run = partial(_batched, self._be, first.run, is_stacked)
            self._stacks[column] = Node(first.name, (len(column), *first.shape), run, nodes)
        else:
            self._stacks[column] = self._joined(column)

    def _are_equal(self, leaves: _Column) -> bool:
        first = leaves[0]
        if all(n is first or (self._is_fixed(n) and n.value is first.value) for n in leaves):
            return True
        arrays: Any = self._known(leaves)
        return arrays is not None and all(x.tobytes() == arrays[0].tobytes() for x in arrays)

    def _joined(self, column: _Column) -> Node:
        """The stack of nodes that are computed one by one."""
        be = self._be
        if (arrays := self._known(column)) is not None:
            return graph.constant(be.asarray(np.stack(arrays), be.asarray(column[0].value)))
        shape = (len(column), *column[0].shape)
        return Node("stack", shape, lambda *arrays: be.xp.stack(arrays), column)

    def _known(self, column: _Column) -> list[Any] | None:
        arrays = [graph.known(self._be, n) if self._is_fixed(n) else None for n in column]
        return None if any(x is None for x in arrays) else arrays

    def _is_fixed(self, node: Node) -> bool:
        return node.is_constant and node.key not in self._inputs


def _kind_of_leaf(node: Node) -> Hashable:
    """A plain number cannot be stacked without fixing its dtype, so it is alike only to itself."""
    if node.is_constant:
        return getattr(node.value, "dtype", node.value)
    return "varying"


def _batched(be: Backend, run: Any, is_stacked: Sequence[bool], *arrays: Array) -> Array:
    def one_turn(*rows: Array) -> Array:
        own = iter(rows)
        return run(*(next(own) if flag else x for flag, x in zip(is_stacked, arrays, strict=True)))

    mapped: Callable[..., Array] = be.vmap(one_turn)
    return mapped(*(x for flag, x in zip(is_stacked, arrays, strict=True) if flag))
