"""Groups of coins of any sizes, laid out as a few tables with one row for each group.

Groups of similar size share a table, which is called a bucket. The buckets are chosen so that
their cells stay within a small multiple of the coins, however unequal the groups are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactdraw.arrays import broadcast_shapes, index_dtype, shape_of
from exactdraw.backend import Array, Backend

Integers = NDArray[np.intp]


class Bucket(NamedTuple):
    """A table with one row for each of some groups, and the coins of each in their own order."""

    members: Integers
    """The group in each row."""
    positions: Integers
    """The coin in each cell, or 0 past the end of a row's group."""
    filled: NDArray[np.bool_] | None
    """Which cells hold a coin, or None if all do."""

    @property
    def width(self) -> int:
        return self.positions.shape[-1]

    def select_coins(self, be: Backend, x: Array) -> Array:
        """From `(..., coins)` to `(..., rows, width)`. Cells without a coin are arbitrary."""
        cells = take(be, x, self.positions.reshape(-1))
        return be.xp.reshape(cells, (*shape_of(x)[:-1], *self.positions.shape))

    def select_groups(self, be: Backend, x: Array) -> Array:
        """From an array that broadcasts to `(..., groups)` to one that does to `(..., rows)`."""
        return x if shape_of(x)[-1:] in [(), (1,)] else take(be, x, self.members)

    def select_mask(self, be: Backend, active: Array | None, like: Array) -> Array | None:
        """Which cells hold an active coin, or None if all do."""
        cells = None if active is None else self.select_coins(be, active)
        if self.filled is None:
            return cells
        filled = be.asarray(self.filled, like, be.xp.bool)
        return filled if cells is None else cells & filled


@dataclass(frozen=True, eq=False)
class Groups:
    """A partition of the coins. It is a constant to the hosts, so equal ids compare as equal.

    Attributes:
        ids: The group of each coin, from 0.
        sizes: The number of coins in each group, which may be 0.
        buckets: Tables that hold each group once.
        cell_of_coin: Each coin's place among the cells of all the buckets, laid end to end.
        row_of_group: Each group's place among their rows, likewise.
    """

    ids: Integers
    sizes: Integers
    buckets: list[Bucket]
    cell_of_coin: Integers
    row_of_group: Integers

    @cached_property
    def _key(self) -> bytes:
        return self.ids.tobytes()

    def __len__(self) -> int:
        return len(self.sizes)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Groups) and self._key == other._key

    def join_coins(self, be: Backend, tables: Sequence[Array]) -> Array:
        """From one `(..., rows, width)` array for each bucket to `(..., coins)`."""
        return take(be, end_to_end(be, [flatten_cells(be, x) for x in tables]), self.cell_of_coin)

    def join_groups(self, be: Backend, columns: Sequence[Array]) -> Array:
        """From one `(..., rows)` array for each bucket to `(..., groups)`."""
        return (
            columns[0]
            if len(columns) == 1
            else take(be, end_to_end(be, columns), self.row_of_group)
        )

    def count(self, be: Backend, flags: Array) -> Array:
        """How many of the `(..., coins)` flags are set in each group."""
        ids = _as_indices(be, self.ids, flags)
        return be.segment_sum(be.xp.astype(flags, be.xp.int32), ids, len(self))


def groups_of(ids: NDArray[np.generic]) -> Groups:
    """The partition with these valid ids. A model that is run again finds it ready."""
    return _lay_out(np.asarray(ids, np.intp).tobytes())


def totals(groups: Groups | None, x: NDArray[np.generic]) -> NDArray[np.float64]:
    """The sums of `(..., coins)` within each group, or over all coins if there are no groups."""
    if groups is None:
        return np.asarray(x.sum(-1, dtype=float))
    result = np.zeros((*x.shape[:-1], len(groups)))
    np.add.at(result.T, groups.ids, x.T.astype(float))
    return result


def take(be: Backend, x: Array, positions: Integers) -> Array:
    """`x[..., positions]`, for a vector of positions that are in range."""
    return be.take(x, _as_indices(be, positions, x))


def flatten_cells(be: Backend, table: Array) -> Array:
    """From `(..., rows, width)` to `(..., rows * width)`."""
    *batch, rows, width = shape_of(table)
    return be.xp.reshape(table, (*batch, rows * width))


def end_to_end(be: Backend, parts: Sequence[Array]) -> Array:
    """Arrays joined along their last axis, and broadcast along the others."""
    batch = broadcast_shapes(*(shape_of(x)[:-1] for x in parts))
    return be.xp.concat([be.xp.broadcast_to(x, (*batch, shape_of(x)[-1])) for x in parts], axis=-1)


@lru_cache(maxsize=16)
def _lay_out(ids_in_bytes: bytes) -> Groups:
    ids = np.frombuffer(ids_in_bytes, np.intp).copy()
    sizes = np.bincount(ids)
    widths = _bucket_widths(sizes)
    bucket_of_group = np.searchsorted(widths, sizes)
    coins_by_group = np.argsort(ids, kind="stable")
    starts = np.cumsum(sizes) - sizes

    buckets = []
    cell_of_coin = np.empty_like(ids)
    cells = 0
    for number, width in enumerate(widths):
        members = np.flatnonzero(bucket_of_group == number)
        filled = np.arange(width) < sizes[members, None]
        places = starts[members, None] + np.arange(width)
        positions = np.where(filled, coins_by_group.take(places, mode="clip"), 0)
        buckets.append(Bucket(members, positions, None if filled.all() else filled))
        cell_of_coin[positions[filled]] = cells + np.flatnonzero(filled)
        cells += filled.size
    row_of_group = np.argsort(np.argsort(bucket_of_group, kind="stable"))
    return Groups(ids, sizes, buckets, cell_of_coin, row_of_group)


def _as_indices(be: Backend, positions: Integers, like: Array) -> Array:
    return be.asarray(positions, like, index_dtype(be))


def _bucket_widths(sizes: Integers) -> list[int]:
    """The ascending widths of the cheapest buckets, by dynamic programming over the sizes.

    A bucket costs its cells, and a fee for compiling and calling it. The fee is the size of the
    data, which keeps the buckets few and the cost of all of them in proportion to that size.
    """
    sizes = np.maximum(sizes, 1)
    fee = sizes.sum()
    widths, counts = np.unique(sizes, return_counts=True)
    groups_below = np.cumulative_sum(counts, include_initial=True)
    # Entry j is about the groups of the j smallest sizes: their cost, and where their last
    # bucket starts.
    cost = np.zeros_like(groups_below)
    start = np.zeros_like(groups_below)
    for end, width in enumerate(widths, 1):
        options = cost[:end] + fee + width * (groups_below[end] - groups_below[:end])
        start[end] = options.argmin()
        cost[end] = options.min()

    chosen = []
    end = len(widths)
    while end > 0:
        chosen.append(int(widths[end - 1]))
        end = start[end]
    return chosen[::-1]
