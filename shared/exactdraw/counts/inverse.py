"""The inverse problem: logits that give wanted inclusion probabilities.

The fixed-point iteration is a damped form, in log odds, of that of Chen, Dempster and Liu (1994).
The functions take the wanted means as the `probs` of a law with the wanted bounds.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from exactdraw.arrays import count, nan_unless
from exactdraw.backend import Array, Backend
from exactdraw.counts.arguments import in_group
from exactdraw.counts.groups import totals
from exactdraw.counts.inputs import as_numpy, first
from exactdraw.counts.law import Coins, Law, without_mask
from exactdraw.counts.moments import Solved, excess_moments, marginals, solve
from exactdraw.loops import iterate

_MAX_STEPS = 200
_GRADIENT_STEPS = 30
_MAX_MOVE = 4.0


class _Fit(NamedTuple):
    logits: Array
    error: Array


def check_mean(be: Backend, wanted: Law) -> None:
    """Refuse concrete means that no law within the bounds has."""
    coins = wanted.coins
    if not all(map(be.is_concrete, (*coins, wanted.at_least, wanted.at_most))):
        return
    mean = be.to_numpy(coins.given)
    if coins.active is not None:
        mean = np.where(be.to_numpy(coins.active), mean, 0)
    if (bad := ~((mean >= 0) & (mean <= 1))).any():
        raise ValueError(f"mean must lie in [0, 1] and not be NaN, but {first('mean', mean, bad)}.")
    bounds = as_numpy(be, wanted.at_least), as_numpy(be, wanted.at_most)
    total, low, high = np.broadcast_arrays(totals(wanted.groups, mean).astype(mean.dtype), *bounds)
    if (bad := ~_within_bounds(np, total, low, high)).any():
        raise ValueError(
            f"These means cannot meet the bounds: {first('the sum of mean', total, bad)}, but the "
            f"count{in_group(wanted.groups, bad)} lies in [{low[bad][0]}, {high[bad][0]}]. "
            "Rescale mean or change the bounds."
        )


def fitted_logits(be: Backend, wanted: Law) -> Array:
    """Logits with the wanted inclusion probabilities. Rows that cannot have them are NaN."""
    xp = be.xp
    mean = without_mask(be, wanted.coins).given
    mean = xp.broadcast_to(mean, (*wanted.batch_shape, wanted.coins.size))
    target = be.stop_gradient(mean)
    eps = xp.finfo(mean.dtype).eps
    tolerance = eps**0.8
    total = xp.sum(target, axis=-1)
    sure = count(be, target == 1)
    possible = count(be, target > 0)
    low = be.asarray(wanted.at_least, sure)
    high = be.asarray(wanted.at_most, sure)
    valid = _within_bounds(xp, total, low, high) & xp.all((target >= 0) & (target <= 1), axis=-1)

    # Means that add up to a bound put all the mass on it, unless the sure coins alone meet it.
    on_low = (total * (1 - 4 * eps) <= low) & (low > sure) & (low < high)
    on_high = (total * (1 + 4 * eps) >= high) & (high < possible) & (low < high)
    law = replace(
        wanted,
        at_least=xp.where(on_high, high, low),
        at_most=xp.where(on_low, low, high),
        non_zero=False,
    )
    side = xp.astype(on_low, mean.dtype) - xp.astype(on_high, mean.dtype)
    push_to_bound = (math.log(eps) - 4) * side[..., None]

    def unfinished(fit: _Fit) -> Array:
        return xp.any(valid & (fit.error > tolerance))

    def improve(fit: _Fit) -> _Fit:
        return _improve(be, law, target, fit.logits)

    start = _Fit(xp.log(target / (1 - target)), xp.full_like(total, math.inf))
    fit = iterate(be, unfinished, improve, start, _MAX_STEPS)

    def iterated(mean: Array) -> Array:
        """More steps from the solution, whose derivatives converge to those of the solution."""

        def step(logits: Array, _: None) -> tuple[Array, None]:
            return _improve(be, law, mean, logits).logits, None

        logits, _ = be.scan(step, fit.logits, length=_GRADIENT_STEPS)
        return xp.where(xp.isfinite(logits), logits, 0)

    logits = be.with_gradient_of(iterated, mean, fit.logits) + push_to_bound
    return nan_unless(be, valid & (fit.error < 32 * tolerance), logits, event_dim=1)


def _within_bounds(xp: Any, total: Any, low: Any, high: Any) -> Any:
    """Whether means with this total lie within the bounds, but for rounding."""
    slack = max(1e-8, 8 * xp.finfo(total.dtype).eps) * (1 + total)
    return (total + slack >= low) & (total - slack <= high)


def _improve(be: Backend, law: Law, mean: Array, logits: Array) -> _Fit:
    """Move the logits apart by their own errors, and together by the error in the count."""
    xp = be.xp
    solved = solve(be, replace(law, coins=Coins(None, logits, None)))
    on, off = marginals(be, solved)
    # The odds ratio of the wanted mean to the present one, as a fraction.
    numerator = mean * off
    denominator = (1 - mean) * on
    measured = (numerator > 0) & (denominator > 0)
    error = xp.log(xp.where(measured, numerator, 1)) - xp.log(xp.where(measured, denominator, 1))

    variance = be.stop_gradient(mean * (1 - mean))
    tiny = xp.finfo(mean.dtype).smallest_normal
    weights = variance / (xp.sum(variance, axis=-1, keepdims=True) + tiny)
    # Coins repel each other, so they answer a step from once to `gain` times over. That is at most
    # twice, and under a fixed count it is near once unless one coin has much of the variance.
    gain = 1 / xp.clip(1 - xp.max(weights, axis=-1, keepdims=True), 0.5, None) if law.exact else 2
    move = 2 / (1 + gain) * (error - xp.sum(weights * error, axis=-1, keepdims=True))
    if not law.exact:
        move = move + _common_move(be, solved, xp.sum(mean, axis=-1))[..., None]
    move = xp.where(variance > 0, xp.clip(move, -_MAX_MOVE, _MAX_MOVE), 0)
    return _Fit(logits + move, xp.max(xp.abs(move) * xp.sqrt(variance), axis=-1))


def _common_move(be: Backend, solved: Solved, total: Array) -> Array:
    """A Newton step on the log odds of the expected count within its range, towards `total`."""
    xp = be.xp
    excess, variance = excess_moments(be, solved)
    low, high = solved.rows.feasible_counts(be)
    above_low = excess + (solved.tilt.anchor - low)
    below_high = (high - solved.tilt.anchor) - excess
    numerator = (total - low) * below_high
    denominator = (high - total) * above_low
    measured = (numerator > 0) & (denominator > 0) & (variance > 0)
    error = xp.log(xp.where(measured, numerator, 1) / xp.where(measured, denominator, 1))
    return error * above_low * below_high / xp.where(measured, variance * (high - low), 1)
