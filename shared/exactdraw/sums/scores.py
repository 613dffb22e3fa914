"""Categorical scores given their sum: the conditional likelihood of the partial credit model.

The law of the sum is the elementary symmetric function of Andersen (1972). Scores can have gaps and
several modes, which no tilt removes, so the tables carry exponents instead. They do not depend on
the bounds, and all the rows that share their items share one tree.
"""

import math
from collections.abc import Callable
from itertools import pairwise

from exactdraw.arrays import ByRow, arange, pad, row_numbers, safe_log, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.categorical import categorical
from exactdraw.loops import draw_in_chunks, in_chunks
from exactdraw.sums import tree
from exactdraw.sums.law import Scores, flattened, rows_at_once
from exactdraw.sums.tree import Table


def normalizer(be: Backend, scores: Scores, exact: bool) -> Table:
    """The probability of the bounds in each row, which is 0 where they cannot be met."""

    def sum_law(items: Table) -> tuple[Array, ...]:
        return tuple(_grow(be, items)[-1].table.map(lambda x: x[:, 0]))

    root = Table(*_by_items(be, sum_law, scores.items))
    if not exact:
        return root.times(_inside(be, scores, root.width)).total(be)
    found = root.map(lambda x: _look_up(be, x, scores.low))
    return found._replace(mantissa=be.xp.where(scores.low < root.width, found.mantissa, 0))


def log_prob(be: Backend, scores: Scores, value: Array, total: Table) -> Array:
    """log P(value), for scores that are in range and a `total` from `normalizer`."""
    xp = be.xp
    items = scores.items
    logs = Table(safe_log(be, items.mantissa), items.exponent)
    chosen = logs.map(lambda x: xp.sum(_look_up(be, x, value), axis=-1))
    return (chosen.exponent - total.exponent) + (chosen.mantissa - safe_log(be, total.mantissa))


def marginals(be: Backend, scores: Scores, exact: bool) -> Array:
    """The law of each score (..., m, scores), given the bounds."""
    xp = be.xp
    *rows, size, levels = shape_of(scores.items.mantissa)
    batch = shape_of(scores.low)
    width = _widest(scores.items)
    if exact and math.prod(batch) > width * math.prod(rows):
        # There are more rows than totals, so each total is done once.
        totals = xp.astype(arange(be, width, scores.low), scores.low.dtype)
        totals = xp.broadcast_to(totals, (*rows, width))
        items = scores.items.map(lambda x: x[..., None, :, :])
        by_total = marginals(be, Scores(items, totals, totals), exact=False)
        index = _flat_index(be, (*rows, width), scores.low)
        return xp.reshape(by_total, (-1, size, levels))[index]

    def of_chunk(mantissa: Array, exponent: Array, low: Array, high: Array) -> Array:
        chunk = Scores(Table(mantissa, exponent), low, high)
        weights = _inside(be, chunk, width).map(lambda x: x[:, None, :])
        return tree.marginals(be, _grow(be, chunk.items), weights)

    probs = in_chunks(be, be.recomputed(of_chunk), _flat(be, scores), rows_at_once(width**2))
    return xp.reshape(probs, (*batch, size, levels))


def entropy(be: Backend, scores: Scores) -> Array:
    """By the chain rule, from the leaves up, so that every term is positive."""
    xp = be.xp

    def given_sum(items: Table) -> tuple[Array, ...]:
        levels = _grow(be, items)
        entropies = xp.zeros_like(items.mantissa)
        for children, parents in pairwise(levels):
            entropies = pad(be, entropies, 2, axis=-2)
            right = tree.shifted_copies(be, entropies[:, 1::2], children.table.width)
            within = entropies[:, 0::2, :, None] + right
            splits = tree.joint(be, *tree.siblings(be, children.table))
            entropies = _mixed(be, splits.map(lambda x: x.mT), within.mT)
            entropies = entropies[..., : parents.table.width]
        return *levels[-1].table.map(lambda x: x[:, 0]), entropies[:, 0]

    *root, entropies = _by_items(be, given_sum, scores.items)
    return _mixed(be, Table(*root).times(_inside(be, scores, _widest(scores.items))), entropies)


def sample(be: Backend, key: Key, scores: Scores, shape: Shape) -> Array:
    """Draws (*shape, m) as integers, which are arbitrary where the bounds cannot be met."""
    items = scores.items
    rows = shape_of(items.mantissa)[:-2]
    width = _widest(items)
    root_key, key = be.split(key)
    root = Table(*_by_items(be, lambda x: tuple(_grow(be, x)[-1].table), items))
    root = root.map(lambda x: x[..., 0, :]).times(_inside(be, scores, width))
    totals = categorical(be, root_key, root.scaled(be, root.peak(be)), shape)

    def draw(key: Key, mantissa: Array, exponent: Array, totals: Array) -> Array:
        return tree.sample(be, key, _grow(be, Table(mantissa, exponent)), totals)

    layout = ByRow(be, rows, shape)
    arrays = [*items.map(lambda x: flattened(be, x, len(rows))), layout.group(totals)]
    return layout.ungroup(draw_in_chunks(be, key, draw, arrays, rows_at_once(width**2)))


def _widest(items: Table) -> int:
    """How many sums there are."""
    return shape_of(items.mantissa)[-2] * (items.width - 1) + 1


def _grow(be: Backend, items: Table) -> list[tree.Level]:
    heights = range(1, len(tree.node_counts(shape_of(items.mantissa)[-2])))
    widths = [min(2**height * (items.width - 1) + 1, _widest(items)) for height in heights]
    return tree.grow(be, items, widths, [None for _ in heights])


def _by_items(
    be: Backend, fn: Callable[[Table], tuple[Array, ...]], items: Table
) -> tuple[Array, ...]:
    """`fn` of the distinct rows of items, a few at a time along one axis."""
    rows = shape_of(items.mantissa)[:-2]
    chunk = rows_at_once(_widest(items) ** 2)

    def of_chunk(*arrays: Array) -> tuple[Array, ...]:
        return fn(Table(*arrays))

    work = be.recomputed(of_chunk) if math.prod(rows) > chunk else of_chunk
    results = in_chunks(be, work, items.map(lambda x: flattened(be, x, len(rows))), chunk)
    return tuple(be.xp.reshape(x, (*rows, *shape_of(x)[1:])) for x in results)


def _flat(be: Backend, scores: Scores) -> list[Array]:
    """The arrays of `scores`, with one row for each element of the batch."""
    batch = shape_of(scores.low)
    shape = (*batch, *shape_of(scores.items.mantissa)[-2:])
    items = scores.items.map(lambda x: be.xp.broadcast_to(x, shape))
    return [flattened(be, x, len(batch)) for x in (*items, scores.low, scores.high)]


def _inside(be: Backend, scores: Scores, width: int) -> Table:
    """1 for the sums within the bounds, and 0 for the others."""
    xp = be.xp
    sums = arange(be, width, scores.low)
    inside = (sums >= scores.low[..., None]) & (sums <= scores.high[..., None])
    ones = xp.astype(inside, scores.low.dtype)
    return Table(ones, xp.zeros_like(ones))


def _flat_index(be: Backend, shape: Shape, position: Array) -> Array:
    """Where `position` on the last axis lies in the flat form of an array of `shape`."""
    xp = be.xp
    *rows, width = shape
    start = row_numbers(be, tuple(rows), tuple(rows), position) * width
    return start + xp.astype(xp.clip(position, 0, width - 1), start.dtype)


def _look_up(be: Backend, table: Array, position: Array) -> Array:
    """`table` at `position` on its last axis. The other axes broadcast, and are not copied."""
    index = _flat_index(be, shape_of(table), position)
    found = be.gather(be.xp.reshape(table, (-1,)), be.xp.reshape(index, (-1,)))
    return be.xp.reshape(found, index.shape)


def _mixed(be: Backend, masses: Table, entropies: Array) -> Array:
    """The entropy of a choice by `masses` on the last axis, and then of what follows it."""
    xp = be.xp
    masses = masses.normalized(be)
    surprise = -(masses.exponent + safe_log(be, masses.mantissa))
    surprise = xp.where(masses.mantissa > 0, surprise, 0)
    return xp.sum(masses.scaled(be) * (surprise + entropies), axis=-1)
