"""At least one coin on: the case with closed forms."""

import math

from exactdraw.arrays import shape_of
from exactdraw.backend import Array, Backend, DType, Key, Shape
from exactdraw.categorical import categorical
from exactdraw.counts.law import Rows
from exactdraw.counts.tilt import Tilt, Tilted, tilted

_LONG_ROW = 1024
_RARE_LOGIT = -40.0
"""Among coins this rare, a second one is on too seldom to change the normaliser."""


def find_tilt(be: Backend, rows: Rows) -> Tilt:
    """A tilt that only keeps the likeliest coin from underflowing."""
    xp = be.xp
    top = xp.max(rows.logits, axis=-1)
    zero = xp.zeros_like(top)
    lifted = rows.valid & (top < _RARE_LOGIT)
    return Tilt(xp.where(lifted, top, zero), xp.where(lifted, _RARE_LOGIT, zero), rows.low)


def mass(be: Backend, rows: Rows, coins: Tilted) -> Array:
    """1 - P(every coin is off)."""
    xp = be.xp
    if rows.coins.probs is None:
        result = -xp.expm1(xp.sum(coins.log_on_and_off(be)[1], axis=-1))
    else:
        # Likely coins enter as plain factors, since a log would lose their derivatives at p = 1.
        log_off = xp.sum(xp.where(coins.likely, 0, coins.log_common), axis=-1)
        off = xp.prod(xp.where(coins.likely, coins.rare, 1), axis=-1)
        result = (1 - off) - off * xp.expm1(log_off)
    return xp.where(rows.valid, result, 1)


def sample(be: Backend, key: Key, rows: Rows, shape: Shape, dtype: DType) -> Array:
    """Draw the first coin that is on. Those before it are off, and those after it are free."""
    xp = be.xp
    first_key, free_key = be.split(key)
    log_on, log_off = tilted(be, rows.coins, find_tilt(be, rows)).log_on_and_off(be)
    log_none_before = xp.cumulative_sum(log_off, axis=-1, include_initial=True)[..., :-1]
    first = categorical(be, first_key, xp.exp(log_on + log_none_before), shape)
    return be.start_at(flip(be, free_key, rows, shape), first, dtype)


def flip(be: Backend, key: Key, rows: Rows, shape: Shape) -> Array:
    """Independent coins. The rarer side is the one drawn, since its probability is accurate."""
    xp = be.xp
    logits = rows.logits
    shape = (*shape, rows.coins.size)
    total = math.prod(shape)
    period = math.prod(shape_of(logits))
    flat = shape
    if period == shape[-1] < _LONG_ROW < total:
        # Vector instructions need long rows, so several draws are laid end to end.
        logits = xp.tile(xp.reshape(logits, (-1,)), (_LONG_ROW // period,))
        flat = (-(-total // shape_of(logits)[0]), shape_of(logits)[0])
    flips = be.bernoulli(key, be.sigmoid(-xp.abs(logits)), flat) ^ (logits > 0)
    return xp.reshape(xp.reshape(flips, (-1,))[:total], shape)
