"""The conditional independence of some elements: as colours, and as chains of small blocks."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from exactdraw.tracing.dependence import Incidence

# Elements whose terms join more pairs than this are all taken to be neighbours.
_MOST_PAIRS = 2**24


def neighbours(incidences: Iterable[Incidence], size: int) -> csr_array | None:
    """Which elements share an element of some term. None means that all do."""
    found = csr_array((size, size), dtype=bool)
    for incidence in incidences:
        if incidence is None:
            return None
        widths = np.diff(incidence.indptr).astype(float)
        if widths.max(initial=0) == size or widths @ widths > _MOST_PAIRS + 16 * widths.sum():
            return None
        if widths.max(initial=0) > 1:
            found = found + incidence.T @ incidence
    return csr_array(found)


def colouring(graph: csr_array | None, size: int) -> np.ndarray:
    """A colour for each element, such that no neighbours share one, by the greedy rule."""
    if graph is None:
        return np.arange(size)
    colours = [0] * size
    starts = graph.indptr.tolist()
    others = graph.indices.tolist()
    for element in np.flatnonzero(np.diff(graph.indptr)).tolist():
        adjacent = others[starts[element] : starts[element + 1]]
        taken = {colours[other] for other in adjacent if other < element}
        colours[element] = next(colour for colour in range(size) if colour not in taken)
    return np.array(colours, int)


class Layout(NamedTuple):
    """Elements in independent lanes, each a chain of cells that touch only the next and the last.

    A plate is one step of many lanes, a Markov chain many steps of one lane, and a dense block one
    wide cell.
    """

    cells: np.ndarray
    """The element in each place of (steps, lanes, width), or -1 for an empty place."""

    @property
    def steps(self) -> int:
        return self.cells.shape[0]

    @property
    def lanes(self) -> int:
        return self.cells.shape[1]

    @property
    def width(self) -> int:
        return self.cells.shape[2]

    @property
    def places(self) -> np.ndarray:
        """For each element, its flat place in `cells`."""
        flat = self.cells.reshape(-1)
        return np.argsort(flat, kind="stable")[np.count_nonzero(flat < 0) :]

    def reach(self, incidence: Incidence, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last flat cell under each of a term's `rows`, or -1 for none."""
        if incidence is None:
            return np.zeros(rows, int), np.full(rows, self.steps * self.lanes - 1)
        cell = (self.places // self.width)[incidence.indices]
        touched = np.diff(incidence.indptr) > 0
        ends = np.full((2, rows), -1)
        if touched.any():
            ends[0, touched] = np.minimum.reduceat(cell, incidence.indptr[:-1][touched])
            ends[1, touched] = np.maximum.reduceat(cell, incidence.indptr[:-1][touched])
        return ends[0], ends[1]


def layouts(graph: csr_array | None, size: int, widest: int) -> list[Layout]:
    """The ways to lay out the elements in cells of at most `widest`: as blocks, and as chains."""
    if graph is None:
        return [Layout(np.arange(size).reshape(1, 1, size))] if size <= widest else []
    _, component = csgraph.connected_components(graph, directed=False)
    found = [_arrange(component, np.zeros(size, int), widest)]
    if graph.nnz:
        found.append(_arrange(component, _levels(graph, component), widest))
    return [layout for layout in found if layout is not None]


def _levels(graph: csr_array, component: np.ndarray) -> np.ndarray:
    """The distances from a far end of each component (Gibbs, Poole and Stockmeyer 1976)."""
    distance = np.zeros(len(component))
    for _ in range(2):
        order = np.lexsort((-distance, component))
        roots = order[np.flatnonzero(np.diff(component[order], prepend=-1))]
        distance = csgraph.dijkstra(graph, indices=roots, unweighted=True, min_only=True)
    return distance.astype(int)


def _arrange(component: np.ndarray, level: np.ndarray, widest: int) -> Layout | None:
    lengths = np.zeros(component.max() + 1, int)
    np.maximum.at(lengths, component, level + 1)
    steps = int(lengths.max())

    # Short chains share a lane, end to end.
    lane = np.zeros_like(lengths)
    start = np.zeros_like(lengths)
    lanes = 0
    for length in np.unique(lengths)[::-1].tolist():
        (members,) = np.nonzero(lengths == length)
        offset, turn = np.divmod(np.arange(len(members)), steps // length)
        lane[members] = lanes + offset
        start[members] = turn * length
        lanes += math.ceil(len(members) / (steps // length))

    cell = (start[component] + level) * lanes + lane[component]
    order = np.argsort(cell, kind="stable")
    slot = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    if slot.max() >= widest:
        return None
    cells = np.full((steps * lanes, slot.max() + 1), -1)
    cells[cell[order], slot] = order
    return Layout(cells.reshape(steps, lanes, -1))
