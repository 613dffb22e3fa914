"""An interval that holds every element of a node, by interval arithmetic."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Backend
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node
from exactdraw.tracing.linearity import exponent
from exactdraw.tracing.operations import Op

_TRUTH_VALUES = {Op.LESS, Op.EQUAL, Op.UNEQUAL, Op.ALL, Op.ANY}


class Interval(NamedTuple):
    low: float = -math.inf
    high: float = math.inf


def interval(be: Backend, output: Node, inputs: Mapping[Any, Interval]) -> Interval:
    """The interval of `output`, given those of some inputs."""
    found: dict[Node, Interval] = {}
    for node in graph.ancestry([output], lambda node: node.operands if node.run else ()):
        values = graph.known(be, node)
        if values is not None and values.size and not np.iscomplexobj(values):
            found[node] = Interval(float(values.min()), float(values.max()))
        elif node.run is None:
            found[node] = inputs.get(node.value, Interval()) if node.inputs else Interval()
        else:
            found[node] = _apply(be, node, [found[operand] for operand in node.operands])
        if math.isnan(found[node].low) or math.isnan(found[node].high):
            found[node] = Interval()
    return found[output]


def _apply(be: Backend, node: Node, operands: list[Interval]) -> Interval:
    op = node.op
    if op in (Op.COPY, Op.SELECT, Op.EXTREME):
        return _hull(*(end for operand in operands for end in operand))
    if op is Op.MOVE:
        return _hull(0.0, *(end for operand in operands for end in operand))
    if op is Op.ADD:
        return Interval(operands[0].low + operands[1].low, operands[0].high + operands[1].high)
    if op is Op.SUBTRACT:
        return Interval(operands[0].low - operands[1].high, operands[0].high - operands[1].low)
    if op is Op.MULTIPLY:
        return _hull(*(a * b if a and b else 0.0 for a, b in product(*operands)))
    if op is Op.SIGMOID or op in _TRUTH_VALUES:
        return Interval(0.0, 1.0)
    keeps_sign = op in (Op.SUM, Op.ACCUMULATE, Op.PRODUCT, Op.DIVIDE)
    if op in (Op.EXP, Op.ABS) or (keeps_sign and all(operand.low >= 0 for operand in operands)):
        return Interval(0.0)
    if op is Op.POWER:
        power = exponent(be, node)
        is_never_negative = operands[0].low >= 0 or (power is not None and power % 2 != 1)
        return Interval(0.0) if is_never_negative else Interval()
    return Interval()


def _hull(*ends: float) -> Interval:
    return Interval(min(ends), max(ends))
