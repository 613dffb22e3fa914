"""Coins in lanes that are conditionally independent, so that each lane can make its own move."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph, csr_array, vstack

from exactdraw.backend import Array
from exactdraw.model import summing
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Term
from exactdraw.model.summing import SegmentSum
from exactdraw.tracing.dependence import Incidence, selection


class Lanes:
    """The lanes of some coins, and the log density of each.

    Args:
        model: the model.
        terms: the terms that a move changes.
        incidences: for each term, the coins on whose moves each of its rows depends.
        cells: for each coin, a number that it shares with those under the same bounds.
    """

    def __init__(
        self,
        model: Model,
        terms: Sequence[Term],
        incidences: Sequence[Incidence],
        cells: np.ndarray,
    ) -> None:
        self._model = model
        self._terms = terms
        self.of_coin = _pack(_components(incidences, cells))
        self.coins = table(self.of_coin, int(self.of_coin.max()) + 1)
        """The coins of each lane, padded with their total number."""
        self.count, self.width = self.coins.shape
        self._sums = [
            SegmentSum(model, self._of_rows(incidence, term.node.size), self.count)
            for term, incidence in zip(terms, incidences, strict=True)
        ]

    def log_densities(self, values: Values) -> Array:
        """The total of the terms in each lane."""
        vectors = summing.arrays(self._model, values, self._terms)
        parts = (by_lane(vector) for by_lane, vector in zip(self._sums, vectors, strict=True))
        return sum(parts, self._model.zeros(self.count))

    def _of_rows(self, incidence: Incidence, rows: int) -> np.ndarray:
        if incidence is None or self.count == 1:
            return np.zeros(rows, int)
        found = np.full(rows, -1)
        touched = np.diff(incidence.indptr) > 0
        found[touched] = self.of_coin[incidence.indices[incidence.indptr[:-1][touched]]]
        return found


def table(ids: np.ndarray, count: int) -> np.ndarray:
    """A row of positions for each of `count` ids, padded with `len(ids)`."""
    order = np.argsort(ids, kind="stable")
    place = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    found = np.full((count, place.max() + 1), len(ids))
    found[ids[order], place] = order
    return found


def _components(incidences: Sequence[Incidence], cells: np.ndarray) -> np.ndarray:
    """A number for each coin, which it shares with all that rows and cells link it to."""
    size = len(cells)
    if any(incidence is None for incidence in incidences):
        return np.zeros(size, int)
    bounds = selection(cells, np.arange(size), (cells.max() + 1, size))
    links = csr_array(vstack([bounds, *incidences], format="csr"))
    first = np.repeat(links.indptr[:-1], np.diff(links.indptr))
    stars = selection(links.indices[first], links.indices, (size, size))
    return csgraph.connected_components(stars, directed=False)[1]


def _pack(components: np.ndarray) -> np.ndarray:
    """Let small components share a lane, so that the lanes are of about one width."""
    sizes = np.bincount(components)
    lanes = (np.cumsum(sizes) - sizes) // sizes.max()
    return np.unique(lanes, return_inverse=True)[1][components]
