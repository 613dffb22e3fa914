"""Which continuous elements a site of coins switches on and off."""

from collections.abc import Iterator

import numpy as np

from exactdraw.model.model import Model
from exactdraw.model.sites import Kind
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import dependence
from exactdraw.tracing.graph import Node
from exactdraw.tracing.linearity import degree
from exactdraw.tracing.operations import Op

_PRODUCTS = (Op.MULTIPLY, Op.PRODUCT, Op.DIVIDE)
# A coin moves with at most this many elements of one site.
_MOST_PER_COIN = 16


def owners(model: Model, coins: str, name: str) -> np.ndarray | None:
    """For each element of a site the flat position of the coin that gates it, or None.

    A coin gates an element if it multiplies or selects an affine function of that element alone.
    """
    if not _may_be_gated(model, coins, name):
        return None
    if model.opaque:
        return by_shape(model, coins, name)
    for node in _gates(model, coins, name):
        found = _pair_up(model, node, coins, name)
        if found is not None and np.bincount(found).max() <= _MOST_PER_COIN:
            return found
    return None


def by_shape(model: Model, coins: str, name: str) -> np.ndarray | None:
    """`owners`, taking for granted that a site in the shape of the coins belongs to them."""
    site = model.sites[name]
    is_alike = site.shape == model.sites[coins].shape and _may_be_gated(model, coins, name)
    return np.arange(site.size) if is_alike else None


def _may_be_gated(model: Model, coins: str, name: str) -> bool:
    is_scalar = model.sites[name].kind in (Kind.REAL, Kind.BOUNDED)
    meets = any(term.node.depends_on([name]) for term in model.terms_on([coins]))
    return is_scalar and meets and coins not in model.support_parents(name)


def _gates(model: Model, coins: str, name: str) -> Iterator[Node]:
    """The nodes at which the coins first meet an affine function of a site."""
    outputs = [term.node for term in model.terms_on([coins]) if term.site != coins]
    for node in graph.downstream(outputs, [name], lambda node: node.args):
        switches = node.operands if node.op in _PRODUCTS else node.controls
        if node.op not in (*_PRODUCTS, Op.SELECT):
            continue
        gated = [operand for operand in node.operands if operand.depends_on([name])]
        is_first = not any(operand.depends_on([coins]) for operand in gated)
        is_switched = any(switch.depends_on([coins]) for switch in switches)
        if is_first and is_switched and max(degree(model.be, gated, [name]), default=0) == 1:
            yield node


def _pair_up(model: Model, gate: Node, coins: str, name: str) -> np.ndarray | None:
    size = model.sites[name].size
    if gate.op is Op.PRODUCT:
        return np.arange(size) if size == model.sites[coins].size else None
    of_coins, of_elements = (
        dependence(model.be, [gate], key, model.seed_incidence(key))[0].incidence
        for key in (coins, name)
    )
    if of_coins is None or of_elements is None:
        return np.zeros(size, int) if model.sites[coins].size == 1 else None
    if max(np.diff(each.indptr).max() for each in (of_coins, of_elements)) > 1:
        return None
    pairs = (of_elements.T @ of_coins).tocsr()
    counts = np.diff(pairs.indptr)
    if counts.max() != 1:
        return None
    # An element that meets no coin, as under a column of zeros, may go with any.
    found = np.arange(size) % model.sites[coins].size
    found[counts > 0] = pairs.indices
    return found
