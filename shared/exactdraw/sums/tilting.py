"""The tilt that moves the likely sums to the bounds, after which nothing that matters is small.

With the shift t and the anchor c, the law of the counts x with the sum s is
P(x) = exp(log_scale) exp(-t (s - c)) P_t(x). The middle factor is at most 1 within the bounds.
"""

from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.sums.families import Family, mapped
from exactdraw.sums.law import Rows


class Tilt(NamedTuple):
    """Tilted counts, which keep their derivatives, and the constant shift that made them."""

    family: Family
    shift: Array
    anchor: Array

    def log_weight(self, excess: Array) -> Array:
        """The log of what undoes the tilt at sums that exceed the anchor by `excess` (..., n)."""
        return -self.shift[..., None] * excess

    def log_scale(self, be: Backend, before: Family) -> Array:
        """log P(sum = anchor) before the tilt, less the same after it."""
        xp = be.xp
        after: Any = self.family
        gain = xp.sum(before.log_gain(be, after, self.shift[..., None]), axis=-1)
        return gain + self.shift * (xp.sum(self.family.origin(be), axis=-1) - self.anchor)


def tilt_by(be: Backend, family: Family, shift: Array, anchor: Array) -> Tilt:
    return Tilt(family.tilted(be, shift[..., None]), shift, anchor)


def tilt_to_bounds(be: Backend, rows: Rows) -> Tilt:
    """The least tilt that brings the expected sum within half a count of the bounds."""
    xp = be.xp
    constant = mapped(rows.family, be.stop_gradient)
    mean = xp.sum(constant.mean(), axis=-1)
    up = mean < rows.low - 0.5
    down = mean > rows.high + 0.5
    shift = constant.shift_to(be, xp.where(down, rows.high + 0.5, rows.low - 0.5), up | down)
    shift = xp.where(down, xp.clip(shift, None, 0), xp.clip(shift, 0, None))
    return tilt_by(be, rows.family, shift, xp.where(down, rows.high, rows.low))
