"""The law of the count of independent coins.

Each probability is the normaliser of a truncated law, so it is right however far out it lies.
The functions take the coins as a law without bounds.
"""

import math
from typing import Any, NamedTuple

from exactdraw.arrays import arange, count, nan_unless, shape_of, snap
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.counts import tails
from exactdraw.counts.arguments import broadcast, first, to_array, whole
from exactdraw.counts.law import Law, constant_rows, probs_of, settle
from exactdraw.counts.moments import count_window, solve
from exactdraw.counts.non_zero import flip
from exactdraw.counts.pareto import sample_count
from exactdraw.loops import iterate

_FLIPS_PER_TABLE = 32
"""Flipping every coin this many times costs about as much as tabulating their count."""


class _Bracket(NamedTuple):
    short: Array
    enough: Array


def argument(be: Backend, value: Any, batch_shape: Shape) -> Array:
    """Counts as an array, if they broadcast with the batch."""
    value = to_array(be, value)
    broadcast({"value": shape_of(value), "the distribution's batch": batch_shape})
    return value


def quantiles(be: Backend, q: Any, law: Law, batch_shape: Shape) -> Array:
    """Probabilities as an array in the precision of the coins."""
    # Python numbers must not pass through the host's default precision on the way.
    q = be.asarray(q if isinstance(q, float | list) else to_array(be, q), law.coins.given)
    broadcast({"q": shape_of(q), "the distribution's batch": batch_shape})
    if be.is_concrete(q):
        values = be.to_numpy(q)
        if (bad := ~((values >= 0) & (values <= 1))).any():
            raise ValueError(f"q must lie in [0, 1], but {first('q', values, bad)}.")
    return q


def sample(be: Backend, key: Key, law: Law, shape: Shape, dtype: Any) -> Array:
    rows = constant_rows(be, law)
    if math.prod(shape) <= _FLIPS_PER_TABLE * math.prod(law.batch_shape):
        ones = count(be, flip(be, key, rows, shape))
    else:
        ones = sample_count(be, key, rows, shape)
    return nan_unless(be, rows.valid, be.xp.astype(ones, dtype))


def mean(be: Backend, law: Law) -> Array:
    rows = settle(be, law)
    return nan_unless(be, rows.valid, be.xp.sum(probs_of(be, rows.coins), axis=-1))


def variance(be: Backend, law: Law) -> Array:
    rows = settle(be, law)
    on = probs_of(be, rows.coins)
    off = be.sigmoid(-rows.coins.given) if rows.coins.probs is None else 1 - on
    return nan_unless(be, rows.valid, be.xp.sum(on * off, axis=-1))


def mode(be: Backend, law: Law, dtype: Any) -> Array:
    solved = solve(be, law)
    counts, pmf = count_window(be, solved)
    likeliest = counts[..., 0] + be.xp.argmax(pmf, axis=-1)
    return nan_unless(be, solved.rows.valid, be.xp.astype(likeliest, dtype))


def entropy(be: Backend, law: Law) -> Array:
    xp, solved = be.xp, solve(be, law)
    counts, pmf = count_window(be, solved)
    rows = solved.rows
    possible = (counts >= rows.sure[..., None]) & (counts <= rows.possible[..., None])
    # What is this small beside the peak is rounding error.
    possible = possible & (pmf > xp.finfo(pmf.dtype).eps * xp.max(pmf, axis=-1, keepdims=True))
    pmf = xp.where(possible, pmf, 0)
    pmf = pmf / xp.sum(pmf, axis=-1, keepdims=True)
    total = xp.sum(pmf * -xp.log(xp.where(possible, pmf, 1)), axis=-1)
    return nan_unless(be, rows.valid, total)


def log_prob(be: Backend, law: Law, value: Array) -> Array:
    xp, rows = be.xp, settle(be, law)
    k = whole(be, value, law.coins.size + 1, rows.logits)
    inside = (k >= rows.sure) & (k <= rows.possible)
    result = tails.log_points(be, rows, xp.where(inside, k, rows.sure))
    result = snap(be, result, xp.where(rows.sure == rows.possible, 0, xp.clip(result, None, 0)))
    return nan_unless(be, rows.valid, xp.where(inside, result, -math.inf))


def log_cdf(be: Backend, law: Law, value: Array) -> Array:
    return _log_sides(be, law, value)[0]


def log_survival(be: Backend, law: Law, value: Array) -> Array:
    return _log_sides(be, law, value)[1]


def cdf(be: Backend, law: Law, value: Array) -> Array:
    return be.xp.exp(log_cdf(be, law, value))


def icdf(be: Backend, law: Law, q: Array) -> Array:
    """The smallest possible count whose `cdf` is at least `q`, by bisection."""
    xp, rows = be.xp, constant_rows(be, law)
    law, q = Law(rows.coins, 0, law.coins.size), be.stop_gradient(q)
    eps = xp.finfo(q.dtype).eps
    # The allowance for rounding makes icdf(cdf(k)) come back as k.
    log_q, log_rest = xp.log(q), xp.log(1 - q + eps)
    least, most = log_q - 32 * eps * (1 - log_q), log_rest + 32 * eps * (1 - log_rest)

    def halve(bracket: _Bracket) -> _Bracket:
        middle = (bracket.short + bracket.enough + 1) // 2
        below, above = _log_sides(be, law, middle)
        reached = xp.where(q < 0.5, below >= least, above <= most) | (middle == bracket.enough)
        return _Bracket(
            xp.where(reached, bracket.short, middle), xp.where(reached, middle, bracket.enough)
        )

    # Cantelli's inequality bounds the answer, and the margin covers the rounding of the mean.
    centre, spread, odds = mean(be, law), xp.sqrt(variance(be, law)), xp.sqrt(q / (1 - q))
    margin = 2 + 64 * eps * law.coins.size
    low, high = centre - spread / odds - margin, centre + spread * odds + margin
    low = xp.astype(xp.where(low > rows.sure, low, rows.sure), xp.int32)
    high = xp.astype(xp.where(high < rows.possible, high, rows.possible), xp.int32)
    start = _Bracket(xp.where(q < 1, xp.maximum(low, rows.sure), rows.possible) - 1, high)
    found = iterate(
        be,
        lambda b: xp.any(b.enough - b.short > 1),
        halve,
        start,
        (law.coins.size + 1).bit_length(),
    )
    return nan_unless(be, rows.valid & (q >= 0) & (q <= 1), xp.astype(found.enough, q.dtype))


def outcomes(be: Backend, law: Law, batch_shape: Shape) -> Array:
    """0, ..., m along a new first axis."""
    counts = arange(be, law.coins.size + 1, law.coins.given)
    return be.xp.reshape(counts, (-1, *(1,) * len(batch_shape)))


def _log_sides(be: Backend, law: Law, value: Array) -> tuple[Array, Array]:
    """log P(count <= value) and log P(count > value). The larger follows from the smaller."""
    xp, rows = be.xp, settle(be, law)
    floor = xp.floor(value) if xp.isdtype(value.dtype, "real floating") else value
    k = whole(be, floor, law.coins.size, rows.logits)
    none, every = k < rows.sure, k >= rows.possible
    # Where one side is empty the other is computed, for its derivatives at p = 0 and 1.
    lower = every | (~none & (k + 0.5 < xp.sum(be.sigmoid(rows.logits), axis=-1)))
    tail = tails.log_tails(be, rows, xp.where(lower, k, k + 1), lower)
    certain = none | every
    rest = xp.where(certain, -math.inf, xp.log1p(-xp.exp(xp.where(certain, -1, tail))))
    tail = snap(be, tail, xp.where(certain, 0, tail))
    valid = rows.valid & (value == value)
    below, above = xp.where(lower, tail, rest), xp.where(lower, rest, tail)
    return nan_unless(be, valid, below), nan_unless(be, valid, above)
