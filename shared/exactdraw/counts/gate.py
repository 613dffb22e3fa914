"""Exactly k of a short row of coins, with the derivatives of their mean, in few array operations.

This is a gate in a neural network (Ahmed, Zeng, Niepert and Van den Broeck 2023, SIMPLE). Where
each operation is a call from Python, it is far cheaper than the general methods. It uses the
recursion of `few_ones`, with its levels and gaps. A fixed count lets all levels share one unit of
odds, and holding each level as an array of its own keeps the work in the cache.
"""

from typing import NamedTuple

from exactdraw.arrays import ByRow, index_dtype, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.categorical import MAX_SEARCH
from exactdraw.counts.law import Law, Rows

_MAX_ONES = 32
"""With more ones, the general methods are as fast."""
_SURE_MARGIN = 40.0
"""A coin whose logit is this far above the k-th largest is off too seldom to tell."""


class Table(NamedTuple):
    """Each list has an array of shape `(rows, gaps)` for each level."""

    order: Array
    """The coins of each row, from the likeliest."""
    odds: list[Array]
    """w_{j+d}, divided by what makes the last of the level's `totals` 1."""
    totals: list[Array]
    """E_j(d) in that scale, from j = 0."""


def suits(be: Backend, law: Law) -> bool:
    """Whether the method applies and pays. It would lose the derivatives of `probs` at 0."""
    if be.traces_loops or law.coins.logits is None or not isinstance(law.at_most, int):
        return False
    size = law.coins.size
    return law.exact and 0 < law.at_most <= min(_MAX_ONES, size) and size <= MAX_SEARCH


def tabulate(be: Backend, logits: Array, ones: int) -> Table:
    """The table for `ones` among coins with `logits` of shape `(rows, coins)`."""
    xp = be.xp
    # Finite stand-ins for infinite logits can be subtracted from each other.
    largest = float(xp.finfo(logits.dtype).max) / 4
    order = be.argsort(-be.stop_gradient(logits))
    ranked = be.gather(xp.clip(logits, -largest, largest), order)
    unit = be.stop_gradient(ranked)[:, ones - 1 : ones]
    levels = _by_gap(xp.exp(xp.clip(ranked - unit, None, _SURE_MARGIN)), ones)

    table = Table(order, [], [xp.ones_like(levels[0])])
    for odds in levels:
        totals = xp.cumulative_sum(odds * table.totals[-1], axis=-1)
        last = be.stop_gradient(totals[:, -1:])
        table.odds.append(odds / last)
        table.totals.append(totals / last)
    return table


def sample_positions(be: Backend, key: Key, table: Table, rows: Rows, shape: Shape) -> Array:
    """The positions of the ones, of shape `(*shape, ones)`, from the table for `rows`."""
    xp = be.xp
    ones = len(table.odds)
    layout = ByRow(be, shape_of(rows.logits)[:-1], shape)
    uniforms = be.uniform(key, (ones, *layout.shape), rows.logits)
    gap = xp.astype(layout.group(xp.clip(rows.possible - ones, 0, None)), index_dtype(be))
    ranks = []
    for level in reversed(range(ones)):
        totals = table.totals[level + 1]
        gap = xp.minimum(be.searchsorted(totals, uniforms[level] * be.gather(totals, gap)), gap)
        ranks.append(gap + level)
    positions = be.gather(table.order, xp.reshape(xp.stack(ranks, axis=-1), (layout.shape[0], -1)))
    return layout.ungroup(xp.reshape(positions, (*layout.shape, ones)))


def mean(be: Backend, table: Table) -> Array:
    """The inclusion probabilities, of shape `(rows, coins)`.

    The j-th one has the gap d with the weight of the ways to get there, times that of the ways
    to go on from there. The latter is the same recursion, run from the top level down.
    """
    onward = be.xp.ones_like(table.odds[0])
    chances = []
    for odds, below in zip(table.odds[::-1], table.totals[-2::-1], strict=True):
        onward = odds * onward
        chances.append(below * onward)
        onward = _sums_from_end(be, onward)
    by_coin = _by_coin(be, table, chances[::-1])
    return by_coin * (len(chances) / be.xp.sum(by_coin, axis=-1, keepdims=True))


def covariance_times(be: Backend, table: Table, vector: Array) -> Array:
    """The covariance matrix of each row's coins times `vector`, which is the pullback of `mean`.

    It is also the derivative of `mean` when the logits move along `vector`, which is what each
    slope below is.
    """
    xp = be.xp
    moves = _by_gap(be.gather(vector, table.order), len(table.odds))
    totals_slope = xp.zeros_like(moves[0])
    levels = []
    for odds, below, move in zip(table.odds, table.totals[:-1], moves, strict=True):
        arrival_slope = totals_slope + move * below
        totals_slope = xp.cumulative_sum(odds * arrival_slope, axis=-1)
        levels.append((odds, below, move, arrival_slope))

    # The normaliser moves too, which takes the product of the means out.
    onward = xp.ones_like(moves[0])
    onward_slope = -totals_slope[:, -1:]
    chance_slopes = []
    while levels:
        odds, below, move, arrival_slope = levels.pop()
        onward = odds * onward
        onward_slope = odds * onward_slope
        chance_slopes.append(arrival_slope * onward + below * onward_slope)
        if levels:
            onward_slope = _sums_from_end(be, onward_slope + move * onward)
            onward = _sums_from_end(be, onward)
    return _by_coin(be, table, chance_slopes[::-1])


def _sums_from_end(be: Backend, x: Array) -> Array:
    return be.xp.flip(be.xp.cumulative_sum(be.xp.flip(x, axis=-1), axis=-1), axis=-1)


def _by_gap(by_rank: Array, ones: int) -> list[Array]:
    """For each level, the entries of the coins that it can turn on."""
    gaps = shape_of(by_rank)[-1] - ones + 1
    return [by_rank[:, level : level + gaps] for level in range(ones)]


def _by_coin(be: Backend, table: Table, by_gap: list[Array]) -> Array:
    """For each coin, the sum of its entries over the levels."""
    xp = be.xp
    zeros = xp.zeros_like(table.order, dtype=by_gap[0].dtype)
    by_rank = zeros
    for level, entries in enumerate(by_gap):
        after = len(by_gap) - 1 - level
        by_rank = by_rank + xp.concat([zeros[:, :level], entries, zeros[:, :after]], axis=-1)
    return be.gather(by_rank, be.argsort(table.order))
