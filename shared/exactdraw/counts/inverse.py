"""The inverse problem: logits that give wanted inclusion probabilities.

The functions take the wanted means as the `probs` of a law with the wanted bounds.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from exactdraw.arrays import count, nan_unless
from exactdraw.backend import Array, Backend
from exactdraw.counts.arguments import as_numpy, first
from exactdraw.counts.law import Coins, Law
from exactdraw.counts.moments import Solved, excess_moments, marginals, solve
from exactdraw.loops import iterate

_MAX_STEPS = 200
_GRADIENT_STEPS = 30
_MAX_MOVE = 4.0
_DAMPING = 2 / 3
"""Coins that repel each other answer a step up to twice over, so a full one may oscillate."""


class _Fit(NamedTuple):
    logits: Array
    error: Array


def check_mean(be: Backend, wanted: Law) -> None:
    """Refuse concrete means that no law within the bounds has."""
    if not all(map(be.is_concrete, (wanted.coins.probs, wanted.at_least, wanted.at_most))):
        return
    mean = be.to_numpy(wanted.coins.given)
    if (bad := ~((mean >= 0) & (mean <= 1))).any():
        raise ValueError(f"mean must lie in [0, 1] and not be NaN, but {first('mean', mean, bad)}.")
    bounds = as_numpy(be, wanted.at_least), as_numpy(be, wanted.at_most)
    total, low, high = np.broadcast_arrays(mean.sum(-1), *bounds)
    if (bad := ~_reachable(np, total, low, high)).any():
        raise ValueError(
            f"These means cannot meet the bounds: {first('the sum of mean', total, bad)}, but the "
            f"count lies in [{low[bad][0]}, {high[bad][0]}]. Rescale mean or change the bounds."
        )


def fitted_coins(be: Backend, wanted: Law) -> Coins:
    """Coins with the wanted inclusion probabilities. Rows that cannot have them are NaN."""
    xp = be.xp
    mean = xp.broadcast_to(wanted.coins.probs, (*wanted.batch_shape, wanted.coins.size))
    fixed, eps = be.stop_gradient(mean), xp.finfo(mean.dtype).eps
    total = xp.sum(fixed, axis=-1)
    low, high = (
        be.asarray(bound, count(be, fixed > 0)) for bound in (wanted.at_least, wanted.at_most)
    )
    valid = _reachable(xp, total, low, high) & xp.all((fixed >= 0) & (fixed <= 1), axis=-1)
    # Means that add up to a bound put all the mass on it, unless the sure coins alone meet it.
    on_low = (total * (1 - 4 * eps) <= low) & (low > count(be, fixed == 1)) & (low < high)
    on_high = (total * (1 + 4 * eps) >= high) & (high < count(be, fixed > 0)) & (low < high)
    low, high = xp.where(on_high, high, low), xp.where(on_low, low, high)
    law = replace(wanted, at_least=low, at_most=high, non_zero=False)
    tolerance = eps**0.8

    def unfinished(fit: _Fit) -> Array:
        return xp.any(valid & (fit.error > tolerance))

    def iterated(mean: Array) -> Array:
        def step(logits: Array, _: None) -> tuple[Array, None]:
            return _improve(be, law, mean, logits).logits, None

        logits = be.scan(step, fit.logits, length=_GRADIENT_STEPS)[0]
        return xp.where(xp.isfinite(logits), logits, 0)

    start = _Fit(xp.log(fixed / (1 - fixed)), xp.full_like(total, math.inf))
    fit = iterate(
        be, unfinished, lambda fit: _improve(be, law, fixed, fit.logits), start, _MAX_STEPS
    )
    edge = xp.astype(on_low, mean.dtype) - xp.astype(on_high, mean.dtype)
    logits = be.with_gradient_of(iterated, mean, fit.logits) + (math.log(eps) - 4) * edge[..., None]
    return Coins(None, nan_unless(be, valid & (fit.error < 32 * tolerance), logits, 1), None)


def _reachable(xp: Any, total: Any, low: Any, high: Any) -> Any:
    """Whether means with this total lie within the bounds, but for rounding."""
    slack = max(1e-8, 8 * xp.finfo(total.dtype).eps) * (1 + total)
    return (total + slack >= low) & (total - slack <= high)


def _improve(be: Backend, law: Law, mean: Array, logits: Array) -> _Fit:
    """Move the logits apart by their own errors, and together by the error in the count."""
    xp, solved = be.xp, solve(be, replace(law, coins=Coins(None, logits, None)))
    on, off = marginals(be, solved)
    weight = be.stop_gradient(mean * (1 - mean))
    free, wanted, found = weight > 0, mean * off, (1 - mean) * on
    measured = (wanted > 0) & (found > 0)
    error = xp.log(xp.where(measured, wanted, 1)) - xp.log(xp.where(measured, found, 1))
    share = weight / (xp.sum(weight, axis=-1, keepdims=True) + xp.finfo(mean.dtype).smallest_normal)
    move = _DAMPING * (error - xp.sum(share * error, axis=-1, keepdims=True))
    if not law.exact:
        move = move + _common_move(be, solved, xp.sum(mean, axis=-1))[..., None]
    move = xp.where(free, xp.clip(move, -_MAX_MOVE, _MAX_MOVE), 0)
    return _Fit(logits + move, xp.max(xp.abs(move) * xp.sqrt(weight), axis=-1))


def _common_move(be: Backend, solved: Solved, total: Array) -> Array:
    """A Newton step on the log odds of the expected count within its range."""
    xp, anchor = be.xp, solved.tilt.anchor
    excess, variance = excess_moments(be, solved)
    low, high = solved.rows.feasible_counts(be)
    above, below = excess + (anchor - low), (high - anchor) - excess
    wanted, found = (total - low) * below, (high - total) * above
    measured = (wanted > 0) & (found > 0) & (variance > 0)
    wanted, found, spread = (
        xp.where(measured, x, 1) for x in (wanted, found, variance * (high - low))
    )
    return xp.log(wanted / found) * above * below / spread
