"""On which units of an input each element of a graph may depend.

The answer comes from the operations and the constants, never from the current values, so a
dependence that a `where` hides today is still found. An operation that the adapter does not
describe mixes everything.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from exactdraw.backend import Backend, Shape
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Axes, Moved, Node, Scattered
from exactdraw.tracing.operations import Op

Incidence: TypeAlias = csr_array | None
"""A boolean matrix of elements by units. None means that every element depends on every unit."""

# An incidence with more entries than this for each element, beyond an allowance, counts as full.
_ENTRIES_PER_ELEMENT = 16
_ALLOWANCE = 2**20


class Dependence(NamedTuple):
    incidence: Incidence
    cause: str | None = None
    """The operation at which different elements of the input first met."""


def dependence(be: Backend, outputs: Sequence[Node], key: Any, seed: csr_array) -> list[Dependence]:
    """Follow the input `key`, whose own incidence is `seed`, through to each of the `outputs`."""
    units = seed.shape[1]
    own_width = _width(seed, units)
    found: dict[Node, Dependence] = {}
    for node in graph.downstream(outputs, [key], graph.linked):
        if node.run is None:
            found[node] = Dependence(seed)
            continue
        incidence = _union(node, list(_parts(be, node, found, units)), units)
        causes = (found[source].cause for source in graph.linked(node) if source in found)
        cause = next(filter(None, causes), None)
        if cause is None and _width(incidence, units) > own_width:
            cause = node.name
        found[node] = Dependence(incidence, cause)
    return [found.get(node) or Dependence(_empty(node.size, units)) for node in outputs]


def selection(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """The boolean matrix that is true at these places."""
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def numbered(sources: Sequence[Node]) -> list[np.ndarray]:
    """Arrays like the `sources` that number all their elements from 1."""
    ends = np.cumsum([source.size for source in sources])
    return [
        np.arange(end - source.size + 1, end + 1, dtype=np.int32).reshape(source.shape)
        for source, end in zip(sources, ends, strict=True)
    ]


def origins(be: Backend, link: Moved) -> np.ndarray | None:
    """For each element of the result its number in the sources, or 0; None if indices vary."""
    if any(graph.known(be, index) is None for index in link.indices):
        return None
    moved = link.rearrange(*numbered(link.sources), *(index.value for index in link.indices))
    numbers = moved if isinstance(moved, np.ndarray) else be.to_numpy(moved)
    total = sum(source.size for source in link.sources)
    return np.where((numbers > 0) & (numbers <= total), numbers, 0).reshape(-1)


def line_up(xp: Any, array: Any, link: Axes, ndim: int) -> Any:
    """An array like the source without its mixed axes, made to broadcast with the result."""
    kept = [target for target in link.targets if target is not None]
    sizes = dict(zip(kept, array.shape, strict=True))
    ordered = xp.permute_dims(array, tuple(np.argsort(kept).tolist()))
    return xp.reshape(ordered, tuple(sizes.get(axis, 1) for axis in range(ndim)))


def _parts(
    be: Backend, node: Node, found: dict[Node, Dependence], units: int
) -> Iterator[Incidence]:
    """What each link adds to the incidence of `node`."""
    for link in graph.links_of(node):
        if isinstance(link, Moved):
            yield from _through_move(be, node, link, found, units)
        elif link.source not in found:
            continue
        elif isinstance(link, Scattered):
            yield _through_scatter(be, node, link, found[link.source].incidence)
        elif (pattern := _sparse_factor(be, node, link)) is not None:
            incidence = found[link.source].incidence
            yield None if incidence is None else pattern @ incidence
        else:
            incidence = through_axes(node.shape, link, found[link.source].incidence)
            yield _masked(incidence, _live_elements(be, node, link), units)


def through_axes(shape: Shape, link: Axes, incidence: Incidence) -> Incidence:
    """The rows for a result of this `shape`: those of the source, added up over its mixed axes."""
    source = link.source
    if incidence is None or (source.shape == shape and link.targets == tuple(range(len(shape)))):
        return incidence
    pairs = list(zip(source.shape, link.targets, strict=True))
    reduced = tuple(1 if target is None else size for size, target in pairs)
    groups = np.arange(np.prod(reduced, dtype=int)).reshape(reduced)
    if reduced != source.shape:
        members = np.broadcast_to(groups, source.shape).reshape(-1)
        incidence = (
            selection(members, np.arange(source.size), (groups.size, source.size)) @ incidence
        )
    groups = groups.reshape([size for size, target in pairs if target is not None])
    rows = np.broadcast_to(line_up(np, groups, link, len(shape)), shape)
    return _rows(incidence, rows.reshape(-1))


def _through_move(
    be: Backend, node: Node, link: Moved, found: dict[Node, Dependence], units: int
) -> Iterator[Incidence]:
    if not any(source in found for source in link.sources):
        return
    numbers = origins(be, link)
    if numbers is None:
        lookup = link.lookup
        yield lookup and through_axes(node.shape, lookup, found[lookup.source].incidence)
        return
    first = 1
    for source in link.sources:
        taken = (numbers >= first) & (numbers < first + source.size)
        if source in found and taken.any():
            incidence = _rows(found[source].incidence, np.where(taken, numbers - first, 0))
            yield _masked(incidence, taken, units)
        first += source.size


def _through_scatter(be: Backend, node: Node, link: Scattered, incidence: Incidence) -> Incidence:
    if incidence is None or any(graph.known(be, index) is None for index in link.indices):
        return None
    destinations = link.destinations(*(index.value for index in link.indices)).reshape(-1)
    (kept,) = np.nonzero(destinations >= 0)
    return selection(destinations[kept], kept, (node.size, link.source.size)) @ incidence


def _sparse_factor(be: Backend, node: Node, link: Axes) -> csr_array | None:
    """For a vector times a constant matrix that is mostly zeros, where the matrix is not zero."""
    if node.op is not Op.PRODUCT or len(link.source.shape) != 1 or len(node.shape) != 1:
        return None
    for other in graph.links_of(node):
        if not isinstance(other, Axes) or len(other.targets) != 2 or link.targets != (None,):
            continue
        matrix = graph.known(be, other.source)
        if matrix is not None and 2 * np.count_nonzero(matrix) <= matrix.size:
            return csr_array((matrix if other.targets[1] is None else matrix.T) != 0)
    return None


def _live_elements(be: Backend, node: Node, link: Axes) -> np.ndarray | None:
    """Where a constant condition or a constant factor lets an operand through, if there is one."""
    live = None
    if node.op is Op.SELECT and node.operands[0] is not node.operands[1]:
        condition = graph.known(be, node.controls[0])
        if condition is not None:
            live = (condition != 0) == (link.source is node.operands[0])
    elif node.op is Op.MULTIPLY:
        factors = [graph.known(be, operand) for operand in node.operands]
        live = next((factor != 0 for factor in factors if factor is not None), None)
    return None if live is None else np.broadcast_to(live, node.shape).reshape(-1)


def _masked(incidence: Incidence, live: np.ndarray | None, units: int) -> Incidence:
    if live is None or live.all():
        return incidence
    (rows,) = np.nonzero(live)
    if incidence is not None:
        return selection(rows, rows, (len(live), len(live))) @ incidence
    if _is_too_large(len(rows) * units, len(live), units):
        return None
    return selection(
        np.repeat(rows, units), np.tile(np.arange(units), len(rows)), (len(live), units)
    )


def _rows(incidence: Incidence, rows: np.ndarray) -> Incidence:
    if incidence is None:
        return None
    entries = int(np.diff(incidence.indptr)[rows].sum())
    return None if _is_too_large(entries, len(rows), incidence.shape[1]) else incidence[rows]


def _union(node: Node, parts: list[Incidence], units: int) -> Incidence:
    if any(part is None for part in parts):
        return None
    distinct: list[Any] = list({id(part): part for part in parts}.values())
    total = sum(distinct[1:], distinct[0]) if distinct else _empty(node.size, units)
    return None if 0 < total.nnz == node.size * units else total


def _is_too_large(entries: int, elements: int, units: int) -> bool:
    return entries > _ALLOWANCE + _ENTRIES_PER_ELEMENT * max(elements, units)


def _width(incidence: Incidence, units: int) -> int:
    return units if incidence is None else int(np.diff(incidence.indptr).max(initial=0))


def _empty(elements: int, units: int) -> csr_array:
    return csr_array((elements, units), dtype=bool)
