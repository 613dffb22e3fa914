"""The exact coefficients of the nodes that are affine in some inputs, as sparse matrices.

They come from the operations and the constants alone, so they are known even while the host traces.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from exactdraw.backend import Backend
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import line_up, origins, selection, through_axes
from exactdraw.tracing.graph import Axes, Moved, Node, Scattered
from exactdraw.tracing.operations import Op

_SIGNS = {Op.COPY: (1,), Op.SUM: (1,), Op.NEGATE: (-1,), Op.ADD: (1, 1), Op.SUBTRACT: (1, -1)}
_LARGEST_PRODUCT = 2**22


def slopes(
    be: Backend, outputs: Sequence[Node], seeds: Mapping[Any, csr_array], keys: Collection[Any]
) -> dict[Node, csr_array]:
    """A matrix of elements by units for each affine node on the way to the `outputs`.

    Args:
        seeds: the matrices of some inputs.
        keys: all inputs that vary. A node that depends on one without a seed is not affine.
    """
    found: dict[Node, csr_array] = {}
    for node in graph.downstream(outputs, keys, graph.linked):
        if node.run is None:
            found |= {node: seeds[node.value]} if node.value in seeds else {}
            continue
        sources = [each for each in dict.fromkeys(graph.linked(node)) if each.depends_on(keys)]
        if sources and all(source in found for source in sources):
            steps = [jacobian(be, node, source) for source in sources]
            if all(step is not None for step in steps):
                first, *rest = (
                    step @ found[source] for step, source in zip(steps, sources, strict=True)
                )
                found[node] = csr_array(sum(rest, first))
    return found


def live_elements(
    be: Backend, outputs: Sequence[Node], keys: Collection[Any]
) -> dict[Node, np.ndarray]:
    """For each node that depends on `keys`, the elements that no constant mask or index hides."""
    nodes = graph.downstream(outputs, keys, graph.linked)
    found = {node: np.full(node.size, node in outputs) for node in nodes}
    for node in reversed(nodes):
        for source in found.keys() & graph.linked(node):
            live = found[node] & _undecided(be, node)
            may_hide = node.op in (Op.SELECT, Op.MULTIPLY, Op.MOVE)
            step = jacobian(be, node, source) if may_hide else None
            if step is None and not live.all():
                step = _reach(node, source)
            found[source] |= live.any() if step is None else abs(step).T @ live > 0
    return found


def jacobian(be: Backend, node: Node, source: Node) -> csr_array | None:
    """The derivative of one operation in one of its sources, if that is a known constant."""
    links = graph.links_of(node)
    if source in node.controls or source not in node.operands:
        return None
    if node.op is Op.PRODUCT:
        return _of_product(be, node, source)
    if isinstance(links[0], Moved):
        return _of_move(be, node, links[0], source) if node.op in (Op.COPY, Op.MOVE) else None
    if node.op is Op.ACCUMULATE:
        return _of_accumulation(be, node, source)
    weights = _weights(be, node, source)
    reach = None if weights is None else _reach(node, source)
    if reach is None or not np.isfinite(weights).all():
        return None
    return csr_array(diags_array(np.broadcast_to(1.0 * weights, node.shape).reshape(-1)) @ reach)


def broadcast_rows(matrix: csr_array, source: Node, shape: tuple[int, ...]) -> csr_array:
    """The rows of a matrix for `source`, after it is broadcast to `shape`."""
    return matrix[np.broadcast_to(np.arange(source.size).reshape(source.shape), shape).reshape(-1)]


def _weights(be: Backend, node: Node, source: Node) -> Any:
    """What each element of `source` is multiplied by, in a sum or an elementwise operation."""
    is_source = [operand is source for operand in node.operands]
    if node.op in _SIGNS:
        return np.dot(is_source, _SIGNS[node.op])
    if node.op is Op.SELECT:
        condition = graph.known(be, node.controls[0])
        return None if condition is None else np.where(condition != 0, *is_source)
    if node.op is Op.MULTIPLY or (node.op is Op.DIVIDE and is_source[0]):
        other = graph.known(be, node.operands[is_source[0]])
        if other is None or np.iscomplexobj(other):
            return None
        with np.errstate(divide="ignore"):
            return other.astype(float) ** (1 if node.op is Op.MULTIPLY else -1)
    return None


def _reach(node: Node, source: Node) -> csr_array | None:
    """1 where an element of `node` is lined up with one of `source`."""
    links = [link for link in graph.links_of(node) if getattr(link, "source", None) is source]
    if not links or any(not isinstance(link, Axes) or link != links[0] for link in links):
        return None
    assert isinstance(links[0], Axes)
    return through_axes(node.shape, links[0], eye_array(source.size, format="csr"))


def _of_move(be: Backend, node: Node, link: Moved, source: Node) -> csr_array | None:
    numbers = origins(be, link)
    if numbers is None:
        return None
    found = csr_array((node.size, source.size))
    first = 1
    for each in link.sources:
        if each is source:
            (rows,) = np.nonzero((numbers >= first) & (numbers < first + each.size))
            found = found + selection(rows, numbers[rows] - first, found.shape)
        first += each.size
    return found


def _of_accumulation(be: Backend, node: Node, source: Node) -> csr_array | None:
    """That of a mean or a scatter-add."""
    scatters = [link for link in graph.links_of(node) if isinstance(link, Scattered)]
    if not scatters:
        reach = _reach(node, source) if node.name == "mean" else None
        return None if reach is None else reach * (node.size / source.size)
    (link,) = scatters
    if node.operands[0] is source:
        return None if link.source is source else _reach(node, source)
    if any(graph.known(be, index) is None for index in link.indices):
        return None
    destinations = link.destinations(*(index.value for index in link.indices)).reshape(-1)
    (kept,) = np.nonzero(destinations >= 0)
    return 1.0 * selection(destinations[kept], kept, (node.size, source.size))


def _of_product(be: Backend, node: Node, source: Node) -> csr_array | None:
    own, other = sorted(graph.links_of(node), key=lambda link: link.source is not source)  # type: ignore[union-attr]
    assert isinstance(own, Axes)
    assert isinstance(other, Axes)
    matrix = graph.known(be, other.source)
    if matrix is None or own.targets.count(None) > 1:
        return None
    ndim = len(node.shape)

    def with_summed_axis_last(array: np.ndarray, link: Axes) -> np.ndarray:
        targets = tuple(ndim if target is None else target for target in link.targets)
        return line_up(np, array, link._replace(targets=targets), ndim + 1)

    parts = (
        with_summed_axis_last(matrix, other),
        np.arange(node.size).reshape(*node.shape, 1),
        with_summed_axis_last(np.arange(source.size).reshape(source.shape), own),
    )
    if math.prod(np.broadcast_shapes(*(part.shape for part in parts))) > _LARGEST_PRODUCT:
        return None
    weights, rows, columns = np.broadcast_arrays(*parts)
    used = weights != 0
    return csr_array(
        (weights[used].astype(float), (rows[used], columns[used])), shape=(node.size, source.size)
    )


def _undecided(be: Backend, node: Node) -> np.ndarray | bool:
    """False where a constant operand alone decides an `and` or an `or`."""
    for operand in node.operands if node.op in (Op.AND, Op.OR) else ():
        values = graph.known(be, operand)
        if values is not None:
            return np.broadcast_to((values != 0) == (node.op is Op.AND), node.shape).reshape(-1)
    return True
