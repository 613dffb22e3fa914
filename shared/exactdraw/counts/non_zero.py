"""At least one coin on: the case with closed forms."""

from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.counts.arrays import arange
from exactdraw.counts.backend import CountsBackend
from exactdraw.counts.categorical import categorical
from exactdraw.counts.law import Rows
from exactdraw.counts.tilt import Tilt, Tilted, tilted

_RARE_LOGIT = -40.0
"""Among coins this rare, a second one is on too seldom to change the normaliser."""


def find_tilt(be: Backend, rows: Rows) -> Tilt:
    """A tilt that only keeps the likeliest coin from underflowing."""
    xp, top = be.xp, be.xp.max(rows.logits, axis=-1)
    zero, lifted = xp.zeros_like(top), rows.valid & (top < _RARE_LOGIT)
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


def sample(be: CountsBackend, key: Key, rows: Rows, shape: Shape) -> Array:
    """Stratify on the first coin that is on: those before it are off, those after it are free."""
    xp, size = be.xp, rows.coins.size
    first_key, free_key = be.split(key)
    log_on, log_off = tilted(be, rows.coins, find_tilt(be, rows)).log_on_and_off(be)
    before = xp.cumulative_sum(log_off, axis=-1, include_initial=True)[..., :-1]
    first = categorical(be, first_key, xp.exp(log_on + before), shape)[..., None]
    free = flip(be, free_key, rows, shape)
    position = arange(be, size, free)
    return (position == first) | (free & (position > first))


def flip(be: CountsBackend, key: Key, rows: Rows, shape: Shape) -> Array:
    """Independent coins. The rarer side is the one drawn, since its probability is accurate."""
    rare = be.sigmoid(-be.xp.abs(rows.logits))
    return be.bernoulli(key, rare, (*shape, rows.coins.size)) ^ (rows.logits > 0)
