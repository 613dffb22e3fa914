"""Exponential tilting, which moves the likely counts to the bounds.

Adding the same number to every logit leaves the law given the count as it is. It is chosen so
that the expected count lies within half a coin of the bounds. After that no probability that
matters is small, so the rest can work on a linear scale, where derivatives survive at p = 0 and 1.
It is the saddlepoint of Daniels (1954), used here to compute exactly and not to approximate.
"""

import math
from typing import NamedTuple

from exactdraw import newton
from exactdraw.arrays import count, safe_log, shape_of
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
    xp = be.xp
    size = rows.coins.size
    expected = xp.sum(be.sigmoid(rows.logits), axis=-1)
    low = xp.astype(rows.low, expected.dtype)
    high = xp.astype(rows.high, expected.dtype)
    too_few = rows.valid & (expected < low - 0.5)
    too_many = rows.valid & (expected > high + 0.5)
    anchor = xp.where(too_many, rows.high, rows.low)
    zero = xp.zeros_like(low)

    def solve() -> tuple[Array, Array]:
        # The marginal coin is the last that must be on, or the first that must be off.
        logits = xp.broadcast_to(rows.logits, (*shape_of(low), size))
        rank = xp.where(too_many, rows.high + 1, xp.where(too_few, rows.low, 1))
        marginal = be.kth_largest(logits, rank)
        pivot = xp.where((too_few & (marginal < 0)) | (too_many & (marginal > 0)), marginal, zero)
        if rough:
            return pivot, zero
        # With the marginal coin made fair, no more than this is left to move.
        reach = zero + math.log(2 * size)
        lower = xp.where(too_few, xp.maximum(-reach, pivot), -reach)
        upper = xp.where(too_many, xp.minimum(reach, pivot), reach)
        margin = xp.where(too_few, zero - 0.5, zero + 0.5)
        centred = logits - pivot[..., None]
        return pivot, _balance(be, centred, anchor, margin, (lower, upper), too_few | too_many)

    pivot, offset = be.cond(xp.any(too_few | too_many), solve, lambda: (zero, zero))
    return Tilt(pivot, offset, anchor)


def _balance(
    be: Backend,
    logits: Array,
    anchor: Array,
    margin: Array,
    bracket: tuple[Array, Array],
    active: Array,
) -> Array:
    """An offset within `bracket` that brings the expected count near `anchor + margin`."""
    xp = be.xp
    size = shape_of(logits)[-1]

    def step(_: Array | int, offset: Array) -> newton.Step:
        moved = logits + offset[..., None]
        likely = moved > 0
        rare = be.sigmoid(-xp.abs(moved))
        variance = xp.sum(rare * (1 - rare), axis=-1)
        # The expected count is that of the likely coins, less those that fail, plus the others.
        upsets = xp.sum(rare, axis=-1)
        lost = xp.sum(rare * likely, axis=-1)
        gained = upsets - lost
        surplus = xp.astype(count(be, likely) - anchor, margin.dtype) - margin
        error = surplus + gained - lost
        converged = ~(4 * xp.abs(error) > 1 + xp.sqrt(variance))

        # The log ratio of what lifts the count to what lowers it is nearly linear in the offset.
        lift = gained + surplus * (surplus > 0)
        drop = lost - surplus * (surplus < 0)
        slope = variance / upsets * (gained / lift + lost / drop)
        proposal = xp.where(converged, offset, offset - xp.log(lift / drop) / slope)
        return newton.Step(error < 0, proposal, converged)

    # Halving alone would need this many steps.
    limit = math.ceil(math.log2(4 * math.log(2 * size) * math.sqrt(size)))
    return newton.find_root(be, step, xp.zeros_like(margin), bracket, active, limit)


def tilted(be: Backend, coins: Coins, tilt: Tilt) -> Tilted:
    """The coins after the tilt, as smooth functions of their parameters."""
    xp = be.xp
    if coins.probs is None:
        logits = (coins.given - tilt.pivot[..., None]) + tilt.offset[..., None]
        likely = logits > 0
        log_odds = xp.where(likely, -logits, logits)
        rare = be.sigmoid(log_odds)
        log_common = xp.log1p(-rare)
        return Tilted(likely, rare, log_odds + log_common, log_common)
    # Half the shift goes to each side, so that neither factor overflows.
    half = tilt.shift[..., None] / 2
    on = coins.probs * xp.exp(half)
    off = (1 - coins.probs) * xp.exp(-half)
    total = on + off
    likely = on > off
    rare = xp.where(likely, off, on) / total
    log_untilted = safe_log(be, xp.where(likely, 1 - coins.probs, coins.probs))
    log_rare = log_untilted + xp.where(likely, -half, half) - xp.log(total)
    return Tilted(likely, rare, log_rare, xp.log1p(-rare))


def log_scale(be: Backend, coins: Coins, tilt: Tilt, after: Tilted) -> Array:
    """log P(count = anchor) before the tilt, less the same after it."""
    xp = be.xp
    shift = tilt.shift[..., None]
    if coins.probs is None:
        log_common = be.log_sigmoid(xp.where(after.likely, coins.given, -coins.given))
    else:
        log_likely = xp.log(xp.where(after.likely, coins.probs, 1))
        log_common = log_likely + xp.log1p(-xp.where(after.likely, 0, coins.probs))
    # After a small shift the two logs nearly cancel, and their errors would add up over the coins.
    small = xp.abs(shift) < 1
    small_shift = xp.where(small, shift, 0)
    change = -xp.log1p(
        after.rare * xp.where(after.likely, xp.expm1(small_shift), xp.expm1(-small_shift))
    )
    change = xp.where(small, change, log_common - after.log_common)
    return xp.sum(change, axis=-1) + tilt.shift * (count(be, after.likely) - tilt.anchor)


def count_weights(be: Backend, rows: Rows, tilt: Tilt, counts: Array) -> Array:
    """What undoes the tilt on each of `counts` within the bounds, and 0 outside. At most 1."""
    inside = (counts >= rows.low[..., None]) & (counts <= rows.high[..., None])
    exponent = tilt.shift[..., None] * (tilt.anchor[..., None] - counts)
    return be.xp.exp(be.xp.where(inside, exponent, -math.inf))
