"""Lanes of a discrete sum that are copies of each other, as equal capture histories are.

Two lanes are equal if their rows apply the same operations to the same constants and parameters.
That is read off the graph, so it holds for all values. Only one lane of each kind is then summed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from exactdraw.model.elements import Elements
from exactdraw.model.model import Term
from exactdraw.model.structure import Layout
from exactdraw.tracing import graph
from exactdraw.tracing.rows import Leaf, Restriction

# The graph is rewritten only if that leaves at most this share of the lanes.
_MOST_KEPT = 0.5
# The rewriting is recursive, so it leaves very long computations alone.
_MOST_NODES = 250


class Rows(NamedTuple):
    """A term, and for each of its rows the flat cell that it belongs to, or -1 for none."""

    term: Term
    cells: np.ndarray
    is_transition: bool
    copies: np.ndarray
    """For a row in no cell, how many rows it stands for, and 0 for the others."""


class Kinds(NamedTuple):
    examples: np.ndarray
    """One lane of each kind."""
    of_lane: np.ndarray
    rows: list[Rows]
    """Those of the examples, whose cells count the kinds in place of the lanes."""


def every_lane(elements: Elements, layout: Layout) -> Kinds:
    """Each lane as a kind of its own."""
    rows = []
    for term in elements.terms:
        first, last = layout.reach(elements.incidence[term], term.node.size)
        rows.append(Rows(term, last, not np.array_equal(first, last), 1.0 * (last < 0)))
    return Kinds(np.arange(layout.lanes), np.arange(layout.lanes), rows)


def kinds_of_lane(elements: Elements, layout: Layout, traits: np.ndarray) -> Kinds:
    """The kinds of lane. `traits` has a row for each element, of what else must be equal."""
    model = elements.model
    whole = every_lane(elements, layout)
    if layout.lanes == 1 or any(
        len(graph.ancestry([t.node])) > _MOST_NODES for t in elements.terms
    ):
        return whole
    role = (
        layout.places // layout.width // layout.lanes * layout.width + layout.places % layout.width
    )
    lane = layout.places // layout.width % layout.lanes
    # Each distinct row gets a random number, and each lane is known by the sum of its rows.
    rng = np.random.default_rng(0)
    signatures = np.zeros(layout.lanes, np.uint64)
    np.add.at(signatures, lane, _numbers(rng, [role, *traits.T]))
    numbers = []
    for term, cells, _, _ in whole.rows:
        leaves = Restriction(model.be, term.node, np.arange(term.node.size), model.like).leaves
        columns = [_readings(elements, role, leaf) for leaf in leaves]
        if any(column is None for column in columns):
            return whole
        numbers.append(_numbers(rng, [cells // layout.lanes, *columns]))
        np.add.at(signatures, cells[cells >= 0] % layout.lanes, numbers[-1][cells >= 0])
    _, examples, of_lane = np.unique(signatures, return_index=True, return_inverse=True)
    if len(examples) > _MOST_KEPT * layout.lanes:
        return whole

    rows = []
    for (term, cells, is_transition, _), own in zip(whole.rows, numbers, strict=True):
        step, lane = np.divmod(cells, layout.lanes)
        (inside,) = np.nonzero((cells >= 0) & np.isin(lane, examples))
        (outside,) = np.nonzero(cells < 0)
        _, first, copies = np.unique(own[outside], return_index=True, return_counts=True)
        kept = np.concatenate([inside, outside[first]])
        node = Restriction(model.be, term.node, kept, model.like).node
        new_cells = np.where(cells < 0, -1, step * len(examples) + of_lane[lane])[kept]
        weights = np.concatenate([np.zeros(len(inside)), copies])
        rows.append(Rows(Term(node, term.site, term.role), new_cells, is_transition, weights))
    return Kinds(examples, of_lane, rows)


def _readings(elements: Elements, role: np.ndarray, leaf: Leaf) -> np.ndarray | None:
    """For each row, a number that is equal where the leaf gives the same; None if unknown."""
    model = elements.model
    node, places = leaf
    known = model.known(node)
    if known is not None:
        return np.where(
            places < 0, -1, np.unique(known, return_inverse=True)[1].reshape(-1)[places]
        )
    if not node.depends_on(elements.names):
        return places
    if node.run is not None or model.sites[node.value].unit > 1:
        return None
    # An element that is summed counts by its role in its lane, and one that is not as itself.
    by_place = -2 - np.arange(node.size)
    by_place[model.active(node.value)] = role[elements.slices[node.value]]
    return np.where(places < 0, -1, by_place[places])


def _numbers(rng: np.random.Generator, columns: Sequence[Any]) -> np.ndarray:
    """A random number for each row of the table of `columns`, the same for equal rows."""
    found = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        distinct, inverse = np.unique(column, return_inverse=True)
        found = found ^ rng.integers(2**64, size=len(distinct), dtype=np.uint64)[inverse]
    distinct, inverse = np.unique(found, return_inverse=True)
    return rng.integers(2**64, size=len(distinct), dtype=np.uint64)[inverse]
