"""Tell an edge of the support from a point where the formula of a log density breaks down.

`u - log1p(exp(u))` is -inf from u = 88.7 on in float32, and `0 * log(1 - sigmoid(u))` is NaN from
16.6 on, although both are close to 0 there. Taking such a point for an edge would cut off mass.

Just inside an overflow or an underflow, some intermediate result is at the end of the dtype's
range. Forward differentiation shows that: the slope comes out differently for a huge step and for
a tiny one. Just outside, 0 * inf or inf - inf makes both the value and the slope NaN.
"""

import math

from exactdraw.backend import Array, Backend
from exactdraw.envelope.target import Target, column, epsilon, interior

PROBES = 6
"""The evaluations that `cuts_off_mass` makes in each lane."""
TOLERATED_LOSS = 1e-5
"""The share of the mass that may lie beyond a breakdown."""


def cuts_off_mass(
    be: Backend, target: Target, inner: Array, outer: Array, log_mass: Array, scale: Array
) -> Array:
    """Whether the formula breaks down at each of two apparent edges, with mass beyond.

    Args:
        be: The backend.
        target: The lanes.
        inner: The last points at which the log density is finite: a left row and a right one.
        outer: The points next to them, further out.
        log_mass: Roughly the log of the integral of the density.
        scale: Roughly the distance from the mode to the edges.
    """
    xp = be.xp
    eps = epsilon(be, inner)
    # On the edge itself, log(0) would look like a breakdown.
    outside = xp.clip(outer + xp.sign(outer - inner) * scale / 1024, *interior(be, target))
    x = xp.stack([inner, inner, outside])
    step = xp.broadcast_to(column(be, [eps**2, 1 / eps, 1], inner) * scale, x.shape)
    value, change = target.log_density.differentiate(x, *target.params, step=step)
    # Slopes in units of `scale`.
    by_tiny_step = change[0] / eps**2
    by_huge_step = change[1] * eps
    steepness = xp.abs(by_tiny_step)

    out_of_range = ~(xp.abs(by_huge_step - by_tiny_step) <= 1e-3 * (1 + steepness))
    # A root or a fractional power of x is undefined in the same way, past a true edge at 0.
    undefined = xp.isnan(value[2]) & xp.isnan(change[2]) & (xp.abs(inner) > 4 * eps * scale)
    log_mass_beyond = value[0] + xp.log(scale / xp.clip(steepness, min=1.0))
    matters = log_mass_beyond > log_mass + math.log(TOLERATED_LOSS)
    return matters & (out_of_range | undefined)
