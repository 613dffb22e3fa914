"""Undoing the sums at the end of a log density.

A log density is only ever summed, so a `sum` at its end joins nothing: `factor("f", x.sum())` keeps
the elements of x independent. Other linear steps are undone only on the way to such a sum, because
their large parts may cancel.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node
from exactdraw.tracing.operations import Op

_MOST_PIECES = 4096
_SIGNS = {Op.COPY: (1,), Op.NEGATE: (-1,), Op.ADD: (1, 1), Op.SUBTRACT: (1, -1)}
_SCALINGS = {Op.MULTIPLY: operator.mul, Op.DIVIDE: operator.truediv}


class _Piece(NamedTuple):
    """`node` times a number, and then multiplied or divided by some scalar nodes."""

    node: Node
    weight: float = 1.0
    scalings: tuple[tuple[Op, Node], ...] = ()


def split_sums(node: Node, to_float: Callable[[Array], Array]) -> list[Node]:
    """Nodes whose totals add up to the total of `node`."""
    hides_sum: dict[Node, bool] = {}
    for each in graph.ancestry([node], lambda each: [part.node for part in _parts(each)]):
        is_sum = each.op is Op.SUM and each.inputs and each.operands[0].size > each.size
        hides_sum[each] = bool(is_sum) or any(hides_sum[part.node] for part in _parts(each))
    if not hides_sum[node]:
        return [node]
    pieces: list[Node] = []
    waiting = [_Piece(node)]
    while waiting:
        piece = waiting.pop()
        if not hides_sum[piece.node] or len(pieces) + len(waiting) > _MOST_PIECES:
            pieces.append(_as_node(piece, to_float))
            continue
        for part in _parts(piece.node):
            scalings = (*part.scalings, *piece.scalings)
            waiting.append(_Piece(part.node, piece.weight * part.weight, scalings))
    return pieces


def _parts(node: Node) -> list[_Piece]:
    """The pieces one step up whose totals add up to that of `node`; none if it is not linear."""
    if node.run is None:
        return []
    if node.op is Op.SUM:
        return [_Piece(node.operands[0])]
    if node.op in _SIGNS:
        return [
            _Piece(operand, sign * node.size / max(operand.size, 1))
            for operand, sign in zip(node.operands, _SIGNS[node.op], strict=True)
        ]
    if node.op in _SCALINGS:
        array, scalar = node.operands
        if node.op is Op.MULTIPLY and _suits_as_factor(array) > _suits_as_factor(scalar):
            array, scalar = scalar, array
        if scalar.shape == ():
            return [_Piece(array, 1.0, ((node.op, scalar),))]
    return []


def _suits_as_factor(node: Node) -> tuple[bool, int]:
    return node.shape == (), -graph.work([node]) if node.inputs else 0


def _as_node(piece: _Piece, to_float: Callable[[Array], Array]) -> Node:
    node = graph.elementwise("sum", to_float, piece.node, op=Op.COPY)
    weight = [] if piece.weight == 1 else [(Op.MULTIPLY, graph.constant(piece.weight))]
    for op, scalar in (*piece.scalings, *weight):
        node = graph.elementwise("sum", _SCALINGS[op], node, scalar, op=op)
    return node
