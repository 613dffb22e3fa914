"""Variances, entropy and draws of a `Family` given its sum, from tables of the tilted counts.

A tilted sum has all its mass in a window of a dozen standard deviations, by Bernstein's inequality.
Every node of the tree gets a window of its own, and the windows of a level have one width.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from exactdraw.arrays import arange, blocks, shape_of
from exactdraw.backend import Array, Backend, Key
from exactdraw.categorical import categorical
from exactdraw.sums import tree
from exactdraw.sums.families import (
    Binomial,
    Family,
    lost_derivatives,
    mapped,
    tail_length,
    with_new_axis,
)
from exactdraw.sums.law import Rows
from exactdraw.sums.special import negligible
from exactdraw.sums.tilting import Tilt, tilt_to_bounds

Widths: TypeAlias = tuple[int, ...]
"""The width of the tables of each level, from the leaves to the root."""
Choices: TypeAlias = tuple[Widths, ...]
"""Ever larger widths, of which a traced computation takes the first that is enough."""


class TiltedRows(NamedTuple):
    """The fields of a `Tilt`, and the bounds that it was made for."""

    family: Family
    shift: Array
    anchor: Array
    low: Array
    high: Array


class Tables(NamedTuple):
    """The tree of a tilted sum."""

    levels: list[tree.Level]
    values: Array
    """The values in the leaves' tables."""
    log_mass: Array
    """Their tilted log probabilities."""
    weights: Array
    """What undoes the tilt at the sums in the root's table, and 0 outside the bounds."""
    log_weights: Array
    """Their logs, which are finite outside the bounds too."""


def tilted_rows(be: Backend, rows: Rows) -> TiltedRows:
    return TiltedRows(*tilt_to_bounds(be, rows), rows.low, rows.high)


def needed_widths(be: Backend, rows: TiltedRows) -> Array:
    """How wide the tables of each row must be, with the levels on a new last axis."""
    xp = be.xp
    family = mapped(rows.family, be.stop_gradient)
    tail = tail_length(be, family)[..., None]
    largest = family.size if isinstance(family, Binomial) else xp.full_like(family[0], math.inf)
    widths = []
    for variance, most in zip(
        *(_node_sums(be, x) for x in (family.variance(), largest)), strict=True
    ):
        width = xp.minimum(window_width(variance, tail, negligible(be, tail)), most + 1)
        widths.append(xp.minimum(xp.max(width, axis=-1), rows.high + 1))
    return xp.stack(widths, axis=-1)


def window_width(variance: Any, tail: Any, nats: float) -> Any:
    """The width of the window of a sum, for arrays or numbers."""
    return 2 * _reach(variance, nats) + nats * tail + 2


def fits(be: Backend, needed: Array, widths: Widths) -> Array:
    """Which rows fit in tables of these widths."""
    return be.xp.all(needed <= be.asarray(widths, needed), axis=-1)


def with_widths(
    be: Backend, fn: Callable[[Widths], Array], needed: Array, choices: Sequence[Widths]
) -> Array:
    """`fn` of the first of `choices` that serves every row that the last one serves."""
    first, *others = choices
    if not others:
        return fn(first)
    enough = be.xp.all(fits(be, needed, first) | ~fits(be, needed, others[-1]))
    return be.cond(enough, lambda: fn(first), lambda: with_widths(be, fn, needed, others))


def workspace(size: int, widths: Widths) -> int:
    """About how many numbers the tables of `size` counts hold at once, while they are built."""
    levels = zip(tree.node_counts(size), widths, strict=True)
    return max(nodes * math.ceil(width**1.5) for nodes, width in levels)


def tabulate(be: Backend, rows: TiltedRows, widths: Widths) -> Tables:
    xp = be.xp
    tilt = Tilt(rows.family, rows.shift, rows.anchor)
    starts = _starts(be, mapped(tilt.family, be.stop_gradient))
    family = with_new_axis(tilt.family)
    values = starts[0][..., None] + arange(be, widths[0], rows.low)
    possible = xp.minimum(values, family.size) if isinstance(family, Binomial) else values
    log_mass = xp.where(values == possible, family.log_pmf(be, possible), -math.inf)
    mass = xp.exp(log_mass) + lost_derivatives(be, family, values)
    offsets = [
        xp.astype(parents - _pair_sums(be, children), xp.int32)
        for children, parents in pairwise(starts)
    ]
    levels = tree.grow(be, tree.Table(mass), widths[1:], offsets)
    sums = starts[-1] + arange(be, widths[-1], rows.low)
    inside = (sums >= rows.low[..., None]) & (sums <= rows.high[..., None])
    log_weights = tilt.log_weight(sums - tilt.anchor[..., None])
    weights = xp.exp(xp.where(inside, log_weights, -math.inf))
    return Tables(levels, values, log_mass, weights, log_weights)


def marginals(be: Backend, tables: Tables) -> Array:
    """The probabilities of `tables.values`, given the bounds."""
    return tree.marginals(be, tables.levels, tree.Table(tables.weights[..., None, :]))


def variance_of(be: Backend, probs: Array) -> Array:
    """The variance of a law on consecutive values."""
    xp = be.xp
    steps = xp.astype(arange(be, shape_of(probs)[-1], probs), probs.dtype)
    mean = xp.sum(probs * steps, axis=-1, keepdims=True)
    return xp.sum(probs * (steps - mean) ** 2, axis=-1)


def entropy(be: Backend, tables: Tables) -> Array:
    xp = be.xp
    log_mass = xp.where(tables.log_mass > -math.inf, tables.log_mass, 0)
    expected_log_mass = xp.sum(marginals(be, tables) * log_mass, axis=(-2, -1))
    mass = tables.levels[-1].table.mantissa[..., 0, :] * tables.weights
    total = xp.sum(mass, axis=-1)
    return xp.log(total) - expected_log_mass - xp.sum(mass * tables.log_weights, axis=-1) / total


def sample(be: Backend, key: Key, tables: Tables, draws: int) -> Array:
    """Draws (rows, draws, m), as 32-bit integers, from tables with one axis of rows."""
    xp = be.xp
    root_key, key = be.split(key)
    mass = tables.levels[-1].table.mantissa * tables.weights[:, None, :]
    root = categorical(be, root_key, mass, (shape_of(mass)[0], draws))
    positions = xp.astype(tree.sample(be, key, tables.levels, root), xp.int32)
    return positions + xp.astype(tables.values[:, None, :, 0], xp.int32)


def _reach(variance: Array, nats: float) -> Array:
    """How far from its mean a sum with light tails can be, but for a chance of exp(-nats)."""
    return nats / 3 + (nats**2 / 9 + 2 * nats * variance) ** 0.5


def _starts(be: Backend, family: Family) -> list[Array]:
    """The first sum in the window of each node, for each level."""
    xp = be.xp
    nats = negligible(be, family[0])
    starts: list[Array] = []
    means = _node_sums(be, family.mean())
    for mean, variance in zip(means, _node_sums(be, family.variance()), strict=True):
        least = _pair_sums(be, starts[-1]) if starts else xp.zeros_like(mean)
        starts.append(xp.maximum(least, xp.floor(mean - _reach(variance, nats))))
    return starts


def _node_sums(be: Backend, x: Array) -> list[Array]:
    """The sum of `x` (..., m) over the leaves of each node, for each level."""
    sums = [x]
    for _ in tree.node_counts(shape_of(x)[-1])[1:]:
        sums.append(_pair_sums(be, sums[-1]))
    return sums


def _pair_sums(be: Backend, x: Array) -> Array:
    return be.xp.sum(blocks(be, x, 2), axis=-1)
