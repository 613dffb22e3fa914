"""Whether a node is a polynomial or a plain power of some inputs.

Only the form is proved here. The coefficients are taken by differentiation.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from exactdraw.backend import Backend
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node
from exactdraw.tracing.operations import Op

_COPIES = {Op.COPY, Op.MOVE, Op.SELECT}
_LINEAR = _COPIES | {Op.SUM, Op.ACCUMULATE, Op.ADD, Op.SUBTRACT, Op.NEGATE, Op.SOLVE}


def degree(be: Backend, outputs: Sequence[Node], keys: Collection[Any]) -> list[float]:
    """The degree of each output in the inputs `keys`: 1 if affine, and inf if no polynomial."""
    found: dict[Node, float] = {}
    for node in graph.downstream(outputs, keys, lambda node: node.operands):
        degrees = [found.get(operand, 0) for operand in node.operands]
        if node.run is None:
            found[node] = 1
        elif any(control.depends_on(keys) for control in node.controls):
            found[node] = math.inf
        elif node.op in _LINEAR:
            found[node] = max(degrees)
        elif node.op in (Op.MULTIPLY, Op.PRODUCT):
            found[node] = sum(degrees)
        elif node.op is Op.DIVIDE and degrees[1] == 0:
            found[node] = degrees[0]
        elif (power := exponent(be, node)) in (1, 2):
            found[node] = degrees[0] * power
        else:
            found[node] = math.inf
    return [found.get(node, 0) for node in outputs]


def has_constant_coefficients(output: Node, keys: Collection[Any]) -> bool:
    """Whether the slopes of an output that is affine in `keys` depend on no input at all."""
    for node in graph.downstream([output], keys, lambda node: node.operands):
        multiplies = node.op in (Op.MULTIPLY, Op.PRODUCT, Op.DIVIDE)
        factors = [operand for operand in node.operands if not operand.depends_on(keys)]
        if any(other.inputs for other in (*node.controls, *(factors if multiplies else ()))):
            return False
    return True


class Monomial(NamedTuple):
    """Each element is c x^power for one element x of the input, or is free of the input."""

    power: float
    is_copy: bool
    """Whether c and the power are both 1."""


def monomial(be: Backend, output: Node, key: Any) -> Monomial | None:
    """The form of `output` in the input `key`, if it is a monomial."""
    found: dict[Node, Monomial | None] = {}
    for node in graph.downstream([output], [key], lambda node: node.operands):
        if node.run is None:
            found[node] = Monomial(1, True)
        elif any(control.depends_on([key]) for control in node.controls):
            found[node] = None
        else:
            found[node] = _monomial_step(be, node, found)
    return found.get(output)


def _monomial_step(be: Backend, node: Node, found: dict[Node, Monomial | None]) -> Monomial | None:
    forms = [found[operand] for operand in node.operands if operand in found]
    if not forms or forms[0] is None:
        return None
    first = forms[0]
    if node.op in _COPIES:
        return first if all(form == first for form in forms) else None
    if len(forms) > 1:
        return None
    is_first = node.operands[0] in found
    if node.op is Op.MULTIPLY:
        return Monomial(first.power, False)
    if node.op is Op.DIVIDE:
        return Monomial(first.power if is_first else -first.power, False)
    power = exponent(be, node)
    return None if power is None else Monomial(first.power * power, False)


def exponent(be: Backend, node: Node) -> float | None:
    """The exponent of a power, if it is one known number."""
    values = graph.known(be, node.operands[1]) if node.op is Op.POWER else None
    if values is None or values.size == 0 or values.min() != values.max():
        return None
    return float(values.min())


def without_normalisation(node: Node) -> Node:
    """p, for a node that is p divided by its own sum, as torch makes of probabilities."""
    divided = without_copies(node)
    if divided.op is Op.DIVIDE:
        top, bottom = divided.operands
        total = without_copies(bottom)
        if total.op is Op.SUM and total.operands[0] is top:
            return top
    return node


def without_copies(node: Node) -> Node:
    """The array of which `node` is a reshape, a broadcast or a cast."""
    while node.op is Op.COPY:
        node = node.operands[0]
    return node
