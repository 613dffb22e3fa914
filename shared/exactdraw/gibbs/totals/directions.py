"""Random directions in which integer elements can move while some weighted sums stay the same.

Elements with the same weights trade with each other. The cells of a table move around a cycle
through some rows and columns. These two make a Markov basis for a single sum and for a table with
both margins (Diaconis and Sturmfels 1998, "Algebraic algorithms for sampling from conditional
distributions"). Any other sums get short random combinations of a basis of their kernel lattice.
"""

from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np
from scipy.sparse import csgraph, csr_array, vstack

from exactdraw.gibbs.totals.lattice import fingerprints, kernel_basis, scaled_rows
from exactdraw.tracing.dependence import selection

# A step of up to this many units may be shared among the elements of a class.
_MOST_SHARED = 8
_LONGER_CYCLES = 0.25
# The chances that a combination goes back to the basis, and that it may grow.
_RESTART = 0.2
_GROWTH = 0.3

Rng = np.random.Generator


class Directions:
    """Elements whose weights are equal up to a sign form a class.

    Args:
        sums: a row of integer weights for each sum, with no zero column.
        most_classes: a basis is sought only for up to this many classes.
    """

    def __init__(self, sums: csr_array, most_classes: float) -> None:
        self._sums = sums
        sums = scaled_rows(sums, np.where(sums.sign().sum(axis=1) < 0, -1, 1))
        columns = csr_array(sums.T).sorted_indices()
        self.signs = np.sign(columns.data[columns.indptr[:-1]])
        columns = scaled_rows(columns, self.signs).sorted_indices()
        _, first, self.classes = np.unique(
            fingerprints(columns), return_index=True, return_inverse=True
        )
        self._members = np.argsort(self.classes, kind="stable")
        self._sizes = np.bincount(self.classes)
        self._columns = columns[first]

        self._cells, self._margins = _cells(self._columns)
        self._table, self._side = _tables(self._margins, self._margins.max(initial=0) + 1)
        self.is_markov_basis = len(self._cells) == len(first) and self._is_complete()
        """Whether the sums are disjoint and unweighted, or the margins of whole tables."""

        self._basis = None
        if not self.is_markov_basis and len(first) <= most_classes:
            self._basis = kernel_basis(csr_array(self._columns.T))
        self._walk = self._basis
        self._kinds: list[Callable[[Rng], csr_array]] = []
        if self._sizes.max() > 1:
            self._kinds.append(self._trades)
        if len(self._cells) > len(self._table) - (self._table.max() + 1):
            self._kinds.append(self._cycles)
        if self._basis is not None and self._basis.shape[0]:
            self._kinds.append(self._combinations)

    def batches(self, rng: Rng, tries: int) -> Iterator[csr_array]:
        """Up to `tries` matrices, whose rows are directions that share no element."""
        for _, kind in zip(range(tries), cycle(self._kinds), strict=False):
            found = kind(rng)
            found.eliminate_zeros()
            keeps_sums = abs(found @ self._sums.T).sum(axis=1) == 0
            found = found[keeps_sums & (np.diff(found.indptr) > 0)]
            if found.shape[0]:
                yield _disjoint(rng, found)

    def _trades(self, rng: Rng) -> csr_array:
        """Pairs within each class: random ones, or neighbours, which the update sorts by size."""
        size = len(self.classes)
        order = np.arange(size) if rng.random() < 0.5 else rng.permutation(size)
        shift = rng.integers(2, size=len(self._sizes)) * (self._sizes > 2)
        pair, place = np.divmod(_ranks(self.classes, order) + shift[self.classes], 2)
        _, move = np.unique(self.classes * size + pair, return_inverse=True)
        return csr_array((self.signs * (1 - 2 * place), (move, np.arange(size))))

    def _cycles(self, rng: Rng) -> csr_array:
        """Rows and columns are dealt into hands. Each two hands cut out a square with one cycle."""
        count = len(self._table)
        length = 1 + rng.geometric(1 - _LONGER_CYCLES)
        side = rng.integers(2, size=count) if self._side is None else self._side
        rank = _ranks(2 * self._table + side, rng.permutation(count))
        _, hand = np.unique((2 * self._table + side) * count + rank // length, return_inverse=True)
        row, column = np.where(side[self._margins[:, :1]], self._margins[:, ::-1], self._margins).T
        offset = (rank[column] - rank[row]) % length
        used = (side[row] != side[column]) & (offset < 2)
        squares, move = np.unique((hand[row] * count + hand[column])[used], return_inverse=True)
        steps = (1 - 2 * offset[used], (move, self._cells[used]))
        return self._among_members(rng, csr_array(steps, shape=(len(squares), len(self._sizes))))

    def _combinations(self, rng: Rng) -> csr_array:
        """Each of a set of directions takes a step of a random walk that favours short ones."""
        basis, walk = self._basis, self._walk
        assert basis is not None
        assert walk is not None
        count = basis.shape[0]
        others = basis if rng.random() < 0.5 else walk
        by_class = csr_array(others.T)
        own = walk.indptr[:-1] + rng.integers(np.diff(walk.indptr))
        shared = walk.indices[own]
        other = by_class.indptr[shared] + rng.integers(np.diff(by_class.indptr)[shared])
        # Mostly it is one that cancels an entry, but any sum has some chance.
        is_wild = rng.random(count) < _GROWTH
        partner = np.where(is_wild, rng.integers(count, size=count), by_class.indices[other])
        sign = np.where(
            is_wild, rng.choice([-1, 1], count), np.sign(walk.data[own] * by_class.data[other])
        )
        tried = csr_array(walk - scaled_rows(others[partner], sign))
        old, new = (abs(each).sum(axis=1) for each in (walk, tried))
        is_taken = (new > 0) & ((new <= old) | (rng.random(count) < _GROWTH))
        source = np.where(rng.random(count) < _RESTART, 2, 1 * is_taken)
        self._walk = vstack([walk, tried, basis], format="csr")[source * count + np.arange(count)]
        self._walk.eliminate_zeros()
        copies = max(len(self.classes) // self._walk.nnz, 1)
        return self._among_members(rng, self._walk[np.tile(np.arange(count), copies)])

    def _among_members(self, rng: Rng, by_class: csr_array) -> csr_array:
        """Directions in which random members of each class take its steps."""
        entries = by_class.tocoo()
        is_shared = (np.abs(entries.data) <= _MOST_SHARED) & (rng.random(entries.nnz) < 0.5)
        parts = np.where(is_shared, np.abs(entries.data), 1)
        move, group, step = (
            np.repeat(x, parts) for x in (entries.row, entries.col, entries.data // parts)
        )
        first = np.cumsum(self._sizes) - self._sizes
        member = self._members[first[group] + rng.integers(self._sizes[group])]
        shape = (by_class.shape[0], len(self.classes))
        return csr_array((step * self.signs[member], (move, member)), shape=shape)

    def _is_complete(self) -> bool:
        """Whether every row of each table meets every column."""
        if self._side is None:
            return False
        rows, columns = (np.bincount(self._table, side) for side in (self._side, 1 - self._side))
        return bool(rows @ columns == len(self._cells))


def _cells(columns: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The classes that count once in one or two sums, and those two sums.

    The classes that are in a row of a table but in no column make a further column.
    """
    count = columns.shape[1]
    widths = np.diff(columns.indptr)
    is_unit = (abs(columns).sum(axis=1) == widths) & (columns.sum(axis=1) == widths)
    inner, outer = (np.flatnonzero(is_unit & (widths == width)) for width in (2, 1))
    margins = columns[inner].indices.reshape(-1, 2)
    table, side = _tables(margins, count)
    further = count + 2 * table + (0 if side is None else side)
    own = columns[outer].indices
    return np.concatenate([inner, outer]), np.vstack(
        [margins, np.column_stack([own, further[own]])]
    )


def _tables(margins: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """For each sum its table, and 0 or 1 for a row or a column, if the sums can be split so."""
    links = selection(margins[:, 0], margins[:, 1], (count, count))
    _, table = csgraph.connected_components(links, directed=False)
    roots = np.unique(table, return_index=True)[1]
    depth = csgraph.dijkstra(links, False, roots, unweighted=True, min_only=True)
    side = depth.astype(int) % 2
    return table.astype(int), side if (side[margins[:, 0]] != side[margins[:, 1]]).all() else None


def _ranks(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The place of each item within its group, if the items come in this `order`."""
    order = order[np.argsort(groups[order], kind="stable")]
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _disjoint(rng: Rng, directions: csr_array) -> csr_array:
    """The directions that come first, in a random order, at each of their elements (Luby 1986)."""
    priority = rng.permutation(directions.shape[0])
    first = np.full(directions.shape[1], len(priority))
    np.minimum.at(first, directions.indices, np.repeat(priority, np.diff(directions.indptr)))
    return directions[
        np.minimum.reduceat(first[directions.indices], directions.indptr[:-1]) == priority
    ]
