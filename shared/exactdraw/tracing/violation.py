"""How far a point is from meeting the hard constraints in a log density.

A constraint is a `where` with -inf on one side, or the log of a truth value. Its distance is 0
where it holds, and shrinks as a comparison comes closer to holding: the branch distance of Korel
(1990), "Automated software test data generation". A search for a start can descend it.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Axes, Node
from exactdraw.tracing.linearity import without_copies
from exactdraw.tracing.operations import Op

_LOGICAL = {Op.LESS, Op.EQUAL, Op.UNEQUAL, Op.NOT, Op.AND, Op.OR, Op.ALL, Op.ANY}
_PASS_ON = {Op.COPY, Op.SUM, Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.SELECT}


def violations(be: Backend, outputs: Sequence[Node], like: Array) -> list[Node]:
    """Nodes of distances, for the constraints whose -inf would reach one of the `outputs`."""
    distance = _Distances(be, like)
    found = [distance(*each) for node in _passing_on(outputs) for each in _demands(be, node)]
    return [node for node in found if node.inputs]


def requirements(be: Backend, output: Node) -> list[tuple[Node, bool]]:
    """Conditions, and the truth value that each must have for `output` to be above -inf.

    A conjunction is taken apart. A `where` that switches constraints on and off is given whole.
    """
    nodes = _passing_on([output])
    switches = [
        node
        for node in nodes
        if node.op is Op.SELECT
        and graph.known(be, node.controls[0]) is None
        and not _demands(be, node)
    ]
    switched = {node for node in _passing_on(switches) if _demands(be, node)}
    waiting = [each for node in nodes if node not in switched for each in _demands(be, node)]
    found = [(node, True) for node in switched]
    while waiting:
        condition, wanted = waiting.pop()
        condition = without_copies(condition)
        varying = [operand for operand in condition.operands if graph.known(be, operand) is None]
        needs_all = condition.op in ((Op.AND, Op.ALL) if wanted else (Op.OR, Op.ANY))
        is_masked = condition.op in (Op.AND, Op.OR) and len(varying) == 1
        if needs_all or is_masked or condition.op is Op.NOT:
            waiting += [(operand, wanted != (condition.op is Op.NOT)) for operand in varying]
        else:
            found.append((condition, wanted))
    return found


def _passing_on(outputs: Sequence[Node]) -> list[Node]:
    """The nodes whose -inf would reach one of the `outputs`."""
    nodes = graph.ancestry(outputs, lambda node: node.operands if node.op in _PASS_ON else ())
    return [node for node in nodes if node.inputs]


def _demands(be: Backend, node: Node) -> list[tuple[Node, bool]]:
    """The condition and the truth value without which this very operation gives -inf, if any."""
    if node.op is Op.LOG and without_copies(node.operands[0]).op in _LOGICAL:
        return [(node.operands[0], True)]
    branches = [graph.known(be, branch) for branch in node.operands] if node.op is Op.SELECT else []
    return [
        (node.controls[0], not taken_if)
        for values, taken_if in zip(branches, (True, False), strict=False)
        if values is not None and np.isneginf(values).all()
    ]


class _Distances:
    def __init__(self, be: Backend, like: Array) -> None:
        self._xp = be.xp
        self._to_float = partial(be.asarray, like=like)
        self._cached = cache(self._distance)

    def __call__(self, condition: Node, wanted: bool) -> Node:
        return self._cached(without_copies(condition), wanted)

    def _distance(self, condition: Node, wanted: bool) -> Node:
        """How far each element of `condition` is from being `wanted`, up to its shape."""
        xp, op, operands = self._xp, condition.op, condition.operands
        if op is Op.NOT:
            return self(operands[0], not wanted)
        if op in (Op.AND, Op.OR):
            parts = [self._keeping_shape(operand, wanted) for operand in operands]
            needs_both = wanted == (op is Op.AND)
            return graph.elementwise("distance", xp.add if needs_both else xp.minimum, *parts)
        if op in (Op.ALL, Op.ANY):
            (link,) = graph.links_of(condition)
            assert isinstance(link, Axes)
            axes = tuple(axis for axis, target in enumerate(link.targets) if target is None)
            reduction = xp.sum if wanted == (op is Op.ALL) else xp.min
            part = self._keeping_shape(operands[0], wanted)
            return Node(
                "distance",
                condition.shape,
                lambda x: xp.reshape(reduction(x, axis=axes), condition.shape),
                [part],
                links=[link._replace(source=part)],
            )

        def measure(holds: Array, *sides: Array) -> Array:
            gap = xp.abs(self._to_float(sides[0]) - self._to_float(sides[1])) if sides else 1.0
            return xp.where((holds != 0) == wanted, 0.0, self._to_float(gap))

        has_gap = op is Op.LESS or op is (Op.EQUAL if wanted else Op.UNEQUAL)
        return graph.elementwise("distance", measure, condition, *(operands if has_gap else ()))

    def _keeping_shape(self, condition: Node, wanted: bool) -> Node:
        is_same = without_copies(condition).shape == condition.shape
        return self(condition, wanted) if is_same else self._cached(condition, wanted)
