"""The normaliser and the log probability of a count-truncated law."""

import math
from typing import NamedTuple

from exactdraw.arrays import arange, count, nan_unless
from exactdraw.backend import Array, Backend
from exactdraw.counts import non_zero
from exactdraw.counts.batching import over_rows
from exactdraw.counts.law import Coins, Law, Rows, settle, without_mask
from exactdraw.counts.spectrum import bounded_terms, count_pmf, spectrum_of
from exactdraw.counts.tilt import Tilt, Tilted, count_weights, find_tilt, log_scale, tilted

RECURSION_COINS = 24
"""Up to this many coins, the recursion is cheaper than the Fourier sum."""


class _Density(NamedTuple):
    """All of the log probability that does not depend on the value.

    It is the sum of each coin's term, less `shift` times (count - `anchor`), less `log_mass`.
    """

    log_on: Array
    log_off: Array
    shift: Array
    anchor: Array
    log_mass: Array
    forced: Array
    """Whether the bounds leave one outcome, whose log probability is then 0 free of rounding."""


def tilted_mass(be: Backend, law: Law, rows: Rows) -> tuple[Tilt, Tilted, Array]:
    """A tilt, the coins after it, and the sum of P(count) times `count_weights` under them."""
    xp = be.xp
    size = law.coins.size
    few = size <= RECURSION_COINS
    tilt = non_zero.find_tilt(be, rows) if law.non_zero else find_tilt(be, rows, rough=few)
    coins = tilted(be, rows.coins, tilt)
    if law.non_zero:
        mass = non_zero.mass(be, rows, coins)
    elif few:
        weights = count_weights(be, rows, tilt, arange(be, size + 1, rows.logits))
        pmf = count_pmf(be, *coins.on_and_off(be))
        mass = xp.sum(pmf * xp.moveaxis(weights, -1, 0), axis=0)
    else:
        mass = xp.sum(xp.real(bounded_terms(be, spectrum_of(be, coins), rows, tilt)), axis=-1)
    return tilt, coins, mass


def log_normalizer(be: Backend, law: Law) -> Array:
    """log P(count in bounds) under the independent coins."""
    return over_rows(be, _log_normalizer, law)[0]


def log_prob(be: Backend, law: Law, value: Array) -> Array:
    """log P(value) for vectors along the last axis, and -inf outside the support."""
    xp = be.xp
    density = _Density(*over_rows(be, _density, law))
    on = value == 1
    ones = count(be, on)
    terms = xp.where(on, density.log_on, xp.where(value == 0, density.log_off, -math.inf))
    total = xp.sum(terms, axis=-1) - density.shift * (ones - density.anchor)
    result = xp.where(density.forced & (total > -math.inf), 0, total - density.log_mass)
    result = xp.where((ones >= law.at_least) & (ones <= law.at_most), result, -math.inf)
    if xp.isdtype(value.dtype, "real floating"):
        result = result + _slope_in_value(be, law.coins, value, xp.zeros_like(result))
    return nan_unless(be, ~xp.isnan(density.log_mass), result)


def _slope_in_value(be: Backend, coins: Coins, value: Array, zeros: Array) -> Array:
    """`zeros`, with the derivative in `value` of the log probability, which is the logits.

    Under an ELBO, this is how the prior and the entropy reach a straight-through draw.
    """
    xp = be.xp

    def linear(value: Array) -> Array:
        given = without_mask(be, coins).given
        if coins.probs is None:
            logits = xp.where(xp.isfinite(given), given, 0)
        else:
            probs = xp.where((given > 0) & (given < 1), given, 0.5)
            logits = xp.log(probs) - xp.log1p(-probs)
        value = xp.where(xp.isfinite(value), value, 0)
        change = xp.astype(value - be.stop_gradient(value), zeros.dtype)
        return zeros + xp.sum(change * be.stop_gradient(logits), axis=-1)

    return be.with_gradient_of(linear, value, zeros)


def _log_normalizer(be: Backend, law: Law) -> tuple[Array]:
    rows = settle(be, law)
    tilt, coins, mass = tilted_mass(be, law, rows)
    return (nan_unless(be, rows.valid, be.xp.log(mass) + log_scale(be, rows.coins, tilt, coins)),)


def _density(be: Backend, law: Law) -> _Density:
    rows = settle(be, law)
    tilt, coins, mass = tilted_mass(be, law, rows)
    log_mass = nan_unless(be, rows.valid, be.xp.log(mass))
    active = law.coins.size if law.coins.active is None else count(be, law.coins.active)
    forced = (rows.high == 0) | (rows.low == active)
    return _Density(*coins.log_on_and_off(be), tilt.shift, tilt.anchor, log_mass, forced)
