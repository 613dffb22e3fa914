"""The members of independent counts given bounds on their sum.

Results have the law's batch shape, with NaN, or -1 in a draw, in the rows that are not valid.
`choices` holds the widths that the tables may take, and comes from `arguments.table_widths`.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from exactdraw.arrays import arange, nan_unless, safe_log, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.sums import contour, scores, support, tables
from exactdraw.sums.law import (
    Law,
    Rows,
    by_rows,
    draw_by_rows,
    rows_of,
    scores_of,
)
from exactdraw.sums.tables import Choices, Widths
from exactdraw.sums.tilting import Tilt, tilt_to_bounds


def log_prob(be: Backend, law: Law, value: Array) -> Array:
    xp = be.xp
    value, inside = support.outcome(be, law, value)
    if law.has_scores:
        items, valid = scores_of(be, law)
        total = scores.normalizer(be, items, law.exact)
        valid = valid & (total.mantissa > 0)
        result = scores.log_prob(be, items, value, total)
    else:
        rows, valid = rows_of(be, law)
        tilt, log_total = _tilted_total(be, rows, law.exact)
        value = xp.where(valid[..., None], value, 0)
        excess = xp.sum(value, axis=-1) - tilt.anchor
        log_mass = xp.sum(tilt.family.log_pmf(be, value), axis=-1)
        result = log_mass - tilt.shift * excess - log_total
    return nan_unless(be, valid, xp.where(inside, result, -math.inf))


def log_normalizer(be: Backend, law: Law) -> Array:
    if law.has_scores:
        items, valid = scores_of(be, law)
        total = scores.normalizer(be, items, law.exact)
        valid = valid & (total.mantissa > 0)
        return nan_unless(be, valid, total.exponent + safe_log(be, total.mantissa))
    rows, valid = rows_of(be, law)
    tilt, log_total = _tilted_total(be, rows, law.exact)
    return nan_unless(be, valid, tilt.log_scale(be, rows.family) + log_total)


def score_marginals(be: Backend, law: Law) -> tuple[Array, Array]:
    """The law of each Categorical (..., m, scores), and which rows are valid."""
    items, valid = scores_of(be, law)
    probs = scores.marginals(be, items, law.exact)
    reachable = items.low <= law.size * (items.items.width - 1)
    return probs, valid & reachable & be.xp.any(probs[..., 0, :] > 0, axis=-1)


def mean(be: Backend, law: Law) -> Array:
    xp = be.xp
    if law.has_scores:
        probs, valid = score_marginals(be, law)
        means = xp.sum(probs * arange(be, shape_of(probs)[-1], probs), axis=-1)
        return nan_unless(be, valid, means, event_dim=1)

    def of_chunk(rows: Rows) -> tuple[Array]:
        integral = contour.integrate(be, rows, tilt_to_bounds(be, rows), law.exact)
        return (contour.means(be, rows, integral),)

    rows, valid = rows_of(be, law)
    (means,) = by_rows(be, of_chunk, rows, law.size * contour.node_count(be, rows.family))
    return nan_unless(be, valid, means, event_dim=1)


def variance(be: Backend, law: Law, *, choices: Choices) -> Array:
    if law.has_scores:
        probs, valid = score_marginals(be, law)
        return nan_unless(be, valid, tables.variance_of(be, probs), event_dim=1)
    variances, valid = _from_tables(
        be, law, choices, lambda found: tables.variance_of(be, tables.marginals(be, found))
    )
    return nan_unless(be, valid, variances, event_dim=1)


def entropy(be: Backend, law: Law, *, choices: Choices) -> Array:
    if law.has_scores:
        items, valid = scores_of(be, law)
        valid = valid & (scores.normalizer(be, items, law.exact).mantissa > 0)
        return nan_unless(be, valid, scores.entropy(be, items))
    entropies, valid = _from_tables(be, law, choices, lambda found: tables.entropy(be, found))
    return nan_unless(be, valid, entropies)


def sample(be: Backend, key: Key, law: Law, *, shape: Shape, choices: Choices) -> Array:
    """Draws (*shape, m) as 32-bit integers, where `shape` ends in the batch shape."""
    xp = be.xp
    if math.prod(shape) == 0:
        return be.asarray(xp.zeros((*shape, law.size)), law.like, xp.int32)
    law = replace(law, parameters={k: be.stop_gradient(x) for k, x in law.parameters.items()})
    if law.has_scores:
        items, valid = scores_of(be, law)
        valid = valid & (scores.normalizer(be, items, law.exact).mantissa > 0)
        draws = xp.astype(scores.sample(be, key, items, shape), xp.int32)
        return nan_unless(be, valid, draws, event_dim=1)

    rows, valid = rows_of(be, law)
    tilted = tables.tilted_rows(be, rows)

    def at(widths: Widths) -> Array:
        def draw(key: Key, chunk: tables.TiltedRows, draws: int) -> Array:
            return tables.sample(be, key, tables.tabulate(be, chunk, widths), draws)

        return draw_by_rows(be, key, draw, tilted, shape, tables.workspace(law.size, widths))

    needed = tables.needed_widths(be, tilted)
    draws = tables.with_widths(be, at, needed, choices)
    return nan_unless(be, valid & tables.fits(be, needed, choices[-1]), draws, event_dim=1)


def needed_widths(be: Backend, law: Law) -> Array:
    """How wide the tables of each row must be, for a law that has no scores."""
    return tables.needed_widths(be, tables.tilted_rows(be, rows_of(be, law)[0]))


def _tilted_total(be: Backend, rows: Rows, exact: bool) -> tuple[Tilt, Array]:
    """The tilt to the bounds, and the log of the tilted, reweighted mass within them."""

    def of_chunk(rows: Rows) -> tuple[Array, ...]:
        tilt = tilt_to_bounds(be, rows)
        total = contour.integrate(be, rows, tilt, exact).total
        return be.xp.log(total), tilt.shift, tilt.anchor, *tilt.family

    entries = shape_of(rows.family[0])[-1] * contour.node_count(be, rows.family)
    log_total, shift, anchor, *family = by_rows(be, of_chunk, rows, entries)
    return Tilt(type(rows.family)(*family), shift, anchor), log_total


def _from_tables(
    be: Backend, law: Law, choices: Choices, fn: Callable[[tables.Tables], Array]
) -> tuple[Array, Array]:
    """`fn` of each row's tables, and which rows are valid and fit in them."""
    rows, valid = rows_of(be, law)
    tilted = tables.tilted_rows(be, rows)

    def at(widths: Widths) -> Array:
        def of_chunk(chunk: tables.TiltedRows) -> tuple[Array]:
            return (fn(tables.tabulate(be, chunk, widths)),)

        return by_rows(be, of_chunk, tilted, tables.workspace(law.size, widths))[0]

    needed = tables.needed_widths(be, tilted)
    return tables.with_widths(be, at, needed, choices), valid & tables.fits(be, needed, choices[-1])
