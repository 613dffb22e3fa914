"""The start-up search: a point of the support, then the mode, then the scale on each side.

Lanes move in lock step. One that has finished, or failed, keeps its state while the others go on.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope import concavity, hull
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.target import (
    Tangent,
    Target,
    choose,
    column,
    epsilon,
    horizon,
    interior,
    line,
    stack,
    tangent,
)

_MAX_PASSES = 600
# Not a round number, so that the first points miss the kinks that users put at round numbers.
_FIRST_GUESS = 0.1180339887
_SCAN_PASSES, _SCAN_POINTS = 64, 16
# A flank is a point where the log density has fallen this far. A fall of 1 gives the best hull.
_LEAST_FALL, _MOST_FALL = 0.3, 3.5
MOST_ROUNDING_OF_VALUE, _MOST_ROUNDING_OF_X = 0.02, 1 / 128


class Survey(NamedTuple):
    """What the search found in each lane. Fields with two rows hold the left and the right side."""

    centre: Tangent
    """Within 1/2 of the highest value."""
    flanks: Tangent
    limits: Array
    """The bounds, or points found to be outside the support."""
    span: Array
    """The distance between the flanks, which is the target's scale."""
    slack: Array
    """How far rounding may move a value near the mode."""
    fault: Array
    num_evals: Array

    def tangents(self, be: Backend) -> Tangent:
        return stack(be, self.flanks.rows(0), self.centre, self.flanks.rows(1))

    def hull(self, be: Backend) -> hull.Hull:
        """The hull of the three tangents, relative to the value at the centre."""
        x, value, slope = self.tangents(be).parts
        return hull.build(be, x, value - self.centre.value, slope, self.limits[0], self.limits[1])


def survey(be: Backend, target: Target, thrifty: bool = False) -> Survey:
    """Find where each lane's mass lies, and look for evidence that it is unfit to be drawn from."""
    xp, inside = be.xp, interior(be, target)
    start, fault, scan_evals = _enter(be, target, inside)
    below, above, climb_evals = climb(
        be, target, start, *walls(be, *inside), fault == 0, _nearly_level
    )
    centre = choose(be, below.slope < -above.slope, below, above)
    flanks, limits, flank_evals = _descend(
        be, target, centre, _radii(be, below, above, centre), xp.stack(inside), fault == 0
    )
    span, eps = flanks.x[1] - flanks.x[0], epsilon(be, centre.x)
    value_error, x_error = eps * xp.abs(centre.value), eps * xp.abs(centre.x) / span
    runs_away = xp.maximum(-flanks.x[0], flanks.x[1]) > horizon(be, span) / 4
    fault = flag(be, fault, runs_away | (centre.value > eps**-3), Fault.NOT_INTEGRABLE)
    resolved = (value_error < MOST_ROUNDING_OF_VALUE) & (x_error < _MOST_ROUNDING_OF_X)
    fault = flag(be, fault, ~resolved, Fault.IMPRECISE)
    # The first term allows for large terms that cancel inside log_density, which cannot be seen.
    slack = eps**0.25 + 16 * (value_error + x_error)
    found = Survey(centre, flanks, limits, span, slack, fault, scan_evals + climb_evals)
    bent, probe_evals = concavity.probe(be, target, found, inside, thrifty)
    fault = flag(be, fault, bent, Fault.NOT_CONCAVE)
    return found._replace(
        fault=flag(be, fault, ~_nearly_level(be, below, above), Fault.UNSETTLED),
        num_evals=found.num_evals + flank_evals + probe_evals,
    )


def spread(be: Backend, fractions: Array, low: Array, high: Array, most_decades: float) -> Array:
    """Points of (low, high) on every scale, thickest near 1, from `fractions` of (-1, 1)."""
    xp = be.xp
    decades = 1.2 * xp.tan(math.pi * (xp.abs(fractions) - 0.5))
    step = xp.copysign(10 ** xp.clip(decades, -30.0, most_decades), fractions)
    origin = xp.minimum(xp.maximum(xp.zeros_like(low), low), high)
    x = origin + step
    # What falls outside is laid evenly over a bounded interval, or else mirrored.
    bounded = high - low < horizon(be, low) / 2
    instead = xp.where(bounded, low + (high - low) * (fractions + 1) / 2, origin - 1.03 * step)
    return xp.minimum(xp.maximum(xp.where((x > low) & (x < high), x, instead), low), high)


def walls(be: Backend, low: Array, high: Array) -> tuple[Tangent, Tangent]:
    """Two points taken to be outside the support, without evaluating the target there."""
    steep = be.xp.full_like(low, math.inf)
    return line(be, low, -steep, steep), line(be, high, -steep, -steep)


def _enter(be: Backend, target: Target, inside: tuple[Array, Array]) -> tuple[Tangent, Array, Any]:
    """A tangent inside the support, the faults so far, and the number of evaluations."""
    xp, (low, high) = be.xp, inside
    valid = target.low < target.high
    for param in target.params:
        valid = valid & (param == param)
    fault = flag(be, xp.zeros_like(low, dtype=xp.int32), ~valid, Fault.BAD_INPUT)
    clearance = [xp.minimum(0.47 * (high - low), 0.1 + xp.abs(x) / 1024) for x in inside]
    x = xp.maximum(xp.clip(high - clearance[1], max=_FIRST_GUESS), low + clearance[0])

    def lost(found: Tangent) -> Array:
        return ~(xp.abs(found.slope) < math.inf) & valid

    def scan(state: tuple[Any, Tangent]) -> tuple[Any, Tangent]:
        passes, found = state
        # Each pass lays the same comb, shifted by the golden ratio into the gaps of earlier ones.
        comb = column(be, np.arange(_SCAN_POINTS), low) + (0.31 + passes * 0.6180339887) % 1
        x = spread(be, comb * (2 / _SCAN_POINTS) - 1, low, high, 30.0)
        tried = tangent(be, target, x, x)
        row = xp.argmax(xp.where(lost(tried), -math.inf, tried.value), axis=0, keepdims=True)
        best = Tangent(xp.take_along_axis(tried.parts, row[None], axis=1)[:, 0])
        return passes + 1, choose(be, lost(found), best, found)

    passes, found = be.while_loop(
        lambda state: (state[0] < _SCAN_PASSES) & xp.any(lost(state[1])),
        scan,
        (0, tangent(be, target, x, x)),
    )
    return found, flag(be, fault, lost(found), Fault.NO_SUPPORT), 1 + passes * _SCAN_POINTS


def _nearly_level(be: Backend, below: Tangent, above: Tangent) -> Array:
    """Whether the flatter end of a bracket is within 1/2 of the highest value in it."""
    return be.xp.minimum(below.slope, -above.slope) * (above.x - below.x) < 0.5


def climb(
    be: Backend,
    target: Target,
    start: Tangent,
    below: Tangent,
    above: Tangent,
    active: Array,
    close_enough: Any,
) -> tuple[Tangent, Tangent, Any]:
    """Narrow a bracket of the mode until it is `close_enough`, and count the evaluations."""
    xp, eps = be.xp, epsilon(be, start.x)

    def record(below: Tangent, above: Tangent, new: Tangent, active: Array) -> tuple[Any, ...]:
        # A NaN slope, as of sqrt(x * x) at 0, moves neither end, and a later pass steps aside.
        below = choose(be, active & (new.slope > 0), new, below)
        above = choose(be, active & (new.slope <= 0), new, above)
        divisible = above.x - below.x > eps * xp.abs(above.x)
        return below, above, active & divisible & ~close_enough(be, below, above)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        passes, reach, below, above, active = state
        # Interpolation can creep, so late passes alternate with bisection.
        margin = 0.002 + 0.498 * (passes > 4) * (passes % 2)
        x = _between(be, below, above, margin)
        x = xp.where(active, xp.clip(x, start.x - reach, start.x + reach), start.x)
        new = tangent(be, target, x, start.x)
        return passes + 1, reach * (3 + passes * passes), *record(below, above, new, active)

    first: tuple[Any, ...] = 0, 3 + xp.abs(start.x) / 1024, *record(below, above, start, active)
    passes, _, below, above, _ = be.while_loop(
        lambda state: (state[0] < _MAX_PASSES) & xp.any(state[-1]), step, first
    )
    return below, above, passes


def _lean(below: Tangent, above: Tangent) -> Array:
    """Where the tangents cross, from -1/2 to 1/2, which tells how fast the curvature grows."""
    chord = (above.value - below.value) / (above.x - below.x)
    return (chord - above.slope) / (below.slope - above.slope) - 0.5


def _between(be: Backend, below: Tangent, above: Tangent, margin: Any) -> Array:
    """A guess at the mode, exact where the slope is a straight line or an exponential."""
    xp, width, turn = be.xp, above.x - below.x, below.slope - above.slope
    offset = _lean(below, above)
    room = xp.clip(0.25 - offset * offset, min=0.0125)
    growth = 2 * xp.clip(offset, -0.5, 0.5) * (1 / room + 2) + 1e-6
    fraction = xp.log1p(below.slope / turn * xp.expm1(growth)) / growth
    fraction = xp.clip(fraction, margin, 1 - margin)
    return below.x + width * xp.where(fraction > 0, fraction, 0.5)


def _radii(be: Backend, below: Tangent, above: Tangent, centre: Tangent) -> Array:
    """Guesses at the distance to each flank, from the curvature across the bracket."""
    xp = be.xp
    lean = xp.clip(_lean(below, above), -0.25, 0.25) * xp.sign(centre.slope) * 6
    variance = xp.exp(lean) * (above.x - below.x) / (below.slope - above.slope)
    curved = xp.sqrt(2 * variance) + column(be, [-1, 1], variance) * (centre.slope * variance)
    straight = xp.minimum(1 / xp.abs(centre.slope), 1 + xp.abs(centre.x))
    return xp.where((curved > 0) & (curved < math.inf), curved, straight)


def _descend(
    be: Backend, target: Target, centre: Tangent, radius: Array, ends: Array, active: Array
) -> tuple[Tangent, Array, Any]:
    """The flanks, the limits, and the number of evaluations.

    Each side keeps a `near` point that has not fallen enough and a `far` one that has. It ends
    when `far` is a flank, or when the two close in on a cliff or on the edge of the support.
    """
    xp = be.xp
    side = column(be, [-1, 1], centre.x)
    grain = 4 * epsilon(be, side) * xp.abs(centre.x)
    near = stack(be, centre, centre)
    far = stack(be, *walls(be, ends[0], ends[1]))

    def distance(point: Tangent) -> Array:
        return side * (point.x - centre.x)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        passes, radius, near, far, active = state
        x = xp.where(active, centre.x + side * radius, near.x)
        new = tangent(be, target, x, centre.x)
        fall = centre.value - new.value
        usable, fallen = active & (new.slope == new.slope), fall >= _LEAST_FALL
        near, far = choose(be, usable & ~fallen, new, near), choose(be, usable & fallen, new, far)
        inner, outer = distance(near), distance(far)
        is_flank = centre.value - far.value <= _MOST_FALL
        extent = xp.where(is_flank, outer, inner)
        active = active & ~is_flank & (outer - inner > (extent[0] + extent[1]) / 4 + grain)
        radius = be.cond(
            xp.any(active),
            lambda: _next_radius(be, passes, radius, fall, -side * new.slope, inner, outer, grain),
            lambda: radius,
        )
        return passes + 1, radius, near, far, active

    radius = xp.minimum(radius + grain, 0.85 * distance(far))
    passes, _, near, far, _ = be.while_loop(
        lambda state: (state[0] < _MAX_PASSES) & xp.any(state[-1]),
        step,
        (0, radius, near, far, xp.broadcast_to(active, ends.shape)),
    )
    is_wall = xp.abs(far.slope) == math.inf
    limits = xp.where(is_wall & (far.x != ends), far.x, xp.stack([target.low, target.high]))
    return choose(be, is_wall, near, far), limits, 2 * passes


def _next_radius(
    be: Backend,
    passes: Any,
    radius: Array,
    fall: Array,
    steepness: Array,
    inner: Array,
    outer: Array,
    grain: Array,
) -> Array:
    """Newton's step to a fall of 1, exact for any power law, kept between `inner` and `outer`."""
    xp = be.xp
    newton = radius * xp.exp(-xp.log(fall) * fall / (radius * steepness))
    furthest = radius * (4 + passes * passes) + grain
    guess = xp.where((newton > 0) & (newton < furthest), newton, furthest)
    trusted = (guess > 1.05 * inner + grain) & (guess < 0.95 * outer)
    trusted &= (passes < 4) | (passes % 2 == 0) | (guess == furthest)
    middle = xp.where(inner > 0, xp.sqrt(inner) * xp.sqrt(outer), outer / 2)
    return xp.where(trusted, guess, xp.minimum(middle, furthest))
