"""Exponential tilting, which moves the likely counts to the bounds.

Adding the same number to every logit leaves the law given the count as it is. It is chosen so
that the expected count lies within half a coin of the bounds. After that no probability that
matters is small, so the rest can work on a linear scale, where derivatives survive at p = 0 and 1.
"""

import math
from typing import NamedTuple

from exactdraw import newton
from exactdraw.arrays import count, shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.law import Coins, Rows


class Tilt(NamedTuple):
    """The shift `offset - pivot`, in two parts so that huge logits keep their differences."""

    pivot: Array
    offset: Array
    anchor: Array
    """The bound that the count was moved to."""

    @property
    def shift(self) -> Array:
        return self.offset - self.pivot


class Tilted(NamedTuple):
    """Tilted coins, each described by its rarer side, whose probability is the accurate one."""

    likely: Array
    """Whether the commoner side is on."""
    rare: Array
    log_rare: Array
    log_common: Array

    def on_and_off(self, be: Backend) -> tuple[Array, Array]:
        return sides(be, self.likely, self.rare, 1 - self.rare)

    def log_on_and_off(self, be: Backend) -> tuple[Array, Array]:
        return sides(be, self.likely, self.log_rare, self.log_common)


def sides(be: Backend, likely: Array, rare: Array, common: Array) -> tuple[Array, Array]:
    """What belongs to the rarer and the commoner side, sorted into on and off."""
    return be.xp.where(likely, common, rare), be.xp.where(likely, rare, common)


def find_tilt(be: Backend, rows: Rows, *, rough: bool = False) -> Tilt:
    """The tilt for these bounds. A `rough` one only makes the anchor as likely as 2^-m."""
    xp, size = be.xp, rows.coins.size
    mean = xp.sum(be.sigmoid(rows.logits), axis=-1)
    low, high = xp.astype(rows.low, mean.dtype), xp.astype(rows.high, mean.dtype)
    up, down = rows.valid & (mean < low - 0.5), rows.valid & (mean > high + 0.5)
    zero = xp.zeros_like(low)

    def solve() -> tuple[Array, Array]:
        logits = xp.broadcast_to(rows.logits, (*shape_of(low), size))
        marginal = be.kth_largest(logits, xp.where(down, rows.high + 1, xp.where(up, rows.low, 1)))
        pivot = xp.where((up & (marginal < 0)) | (down & (marginal > 0)), marginal, zero)
        if rough:
            return pivot, zero
        # With the marginal coin made fair, no more than this is left to move.
        reach = zero + math.log(2 * size)
        lower = xp.where(up, xp.maximum(-reach, pivot), -reach)
        upper = xp.where(down, xp.minimum(reach, pivot), reach)
        anchor, aim = xp.where(down, rows.high, rows.low), xp.where(up, zero - 0.5, zero + 0.5)
        return pivot, _balance(
            be, logits - pivot[..., None], anchor, aim, (lower, upper), up | down
        )

    pivot, offset = be.cond(xp.any(up | down), solve, lambda: (zero, zero))
    return Tilt(pivot, offset, xp.where(down, rows.high, rows.low))


def _balance(
    be: Backend,
    logits: Array,
    anchor: Array,
    aim: Array,
    bracket: tuple[Array, Array],
    active: Array,
) -> Array:
    """An offset that brings the expected count near `anchor + aim`, by guarded Newton steps."""
    xp, size = be.xp, shape_of(logits)[-1]

    def step(_: Array | int, offset: Array) -> newton.Step:
        moved = logits + offset[..., None]
        likely, rare = moved > 0, be.sigmoid(-xp.abs(moved))
        doubt, variance = xp.sum(rare, axis=-1), xp.sum(rare * (1 - rare), axis=-1)
        lost = xp.sum(rare * likely, axis=-1)
        gained, surplus = doubt - lost, xp.astype(count(be, likely) - anchor, aim.dtype) - aim
        gap = surplus + gained - lost
        # The log ratio of what lifts the count to what lowers it is nearly linear in the offset.
        lift, drop = gained + surplus * (surplus > 0), lost - surplus * (surplus < 0)
        slope = variance / doubt * (gained / lift + lost / drop)
        converged = ~(4 * xp.abs(gap) > 1 + xp.sqrt(variance))
        proposal = xp.where(converged, offset, offset - xp.log(lift / drop) / slope)
        return newton.Step(gap < 0, proposal, converged)

    # Halving alone would need this many steps.
    limit = math.ceil(math.log2(4 * math.log(2 * size) * math.sqrt(size)))
    return newton.find_root(be, step, xp.zeros_like(aim), bracket, active, limit)


def tilted(be: Backend, coins: Coins, tilt: Tilt) -> Tilted:
    """The coins after the tilt, as smooth functions of their parameters."""
    xp = be.xp
    if coins.probs is None:
        logits = (coins.logits - tilt.pivot[..., None]) + tilt.offset[..., None]
        likely = logits > 0
        log_odds = xp.where(likely, -logits, logits)
        rare = be.sigmoid(log_odds)
        log_common = xp.log1p(-rare)
        return Tilted(likely, rare, log_odds + log_common, log_common)
    # Half the shift goes to each side, so that neither factor overflows.
    half = tilt.shift[..., None] / 2
    on, off = coins.probs * xp.exp(half), (1 - coins.probs) * xp.exp(-half)
    likely, total = on > off, on + off
    rare = xp.where(likely, off, on) / total
    log_untilted = _log(be, xp.where(likely, 1 - coins.probs, coins.probs))
    log_rare = log_untilted + xp.where(likely, -half, half) - xp.log(total)
    return Tilted(likely, rare, log_rare, xp.log1p(-rare))


def log_scale(be: Backend, coins: Coins, tilt: Tilt, after: Tilted) -> Array:
    """log P(count = anchor) before the tilt, less the same after it."""
    xp, shift = be.xp, tilt.shift[..., None]
    if coins.probs is None:
        log_common = be.log_sigmoid(xp.where(after.likely, coins.given, -coins.given))
    else:
        on, off = xp.where(after.likely, coins.probs, 1), xp.where(after.likely, 0, coins.probs)
        log_common = xp.log(on) + xp.log1p(-off)
    # After a small shift the two logs nearly cancel, and their errors would add up over the coins.
    small = xp.abs(shift) < 1
    gentle = xp.where(small, shift, 0)
    change = -xp.log1p(after.rare * xp.where(after.likely, xp.expm1(gentle), xp.expm1(-gentle)))
    change = xp.where(small, change, log_common - after.log_common)
    return xp.sum(change, axis=-1) + tilt.shift * (count(be, after.likely) - tilt.anchor)


def count_weights(be: Backend, rows: Rows, tilt: Tilt, counts: Array) -> Array:
    """What undoes the tilt on each of `counts` within the bounds, and 0 outside. At most 1."""
    inside = (counts >= rows.low[..., None]) & (counts <= rows.high[..., None])
    exponent = tilt.shift[..., None] * (tilt.anchor[..., None] - counts)
    return be.xp.exp(be.xp.where(inside, exponent, -math.inf))


def _log(be: Backend, x: Array) -> Array:
    """log x, whose derivatives do not spoil a result that leaves it unused, however small x is."""
    xp, positive = be.xp, x > 0
    x = xp.where(positive, x, 1)
    fixed = be.stop_gradient(x)
    return xp.where(positive, xp.log(fixed) + xp.log(x / fixed), -math.inf)
