"""The search for the first three tangents of a concave target, from no hint at all.

Adaptive rejection needs a tangent on each side of the mode to start (Gilks and Wild 1992). The
search finds a point of the support, brackets the mode by the sign of the slope, and walks down each
side. A lane that has finished, or failed, keeps its state while the others go on.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope import hull as hulls
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.tangent import Tangent, choose, stack, tangent_at, walls
from exactdraw.envelope.target import Target, column, epsilon, horizon, interior, sides
from exactdraw.loops import iterate

MOST_ROUNDING_OF_VALUE = 0.02
"""A target whose log density rounds by more than this at the mode is refused."""
GOLDEN_SHIFT = 0.6180339887
"""Multiples of this, modulo 1, keep falling into the widest gaps between the earlier ones."""

_MOST_ROUNDING_OF_X = 1 / 128
_MAX_PASSES = 600
_SCAN_PASSES = 64
_SCAN_POINTS = 16
# Not a round number, so that the first points miss the kinks that users put at round numbers.
_FIRST_GUESS = 0.1180339887
# A flank is a point where the log density has fallen this far. A fall of 1 gives the best hull.
_LEAST_FALL = 0.3
_MOST_FALL = 3.5


class Survey(NamedTuple):
    """What the search found in each lane. Fields with two rows hold the left and the right side."""

    centre: Tangent
    """Within 1/2 of the highest value."""
    flanks: Tangent
    """Where the log density has fallen by about 1, or near the edge if the support ends first."""
    limits: Array
    """The bounds, or points found to be outside the support."""
    span: Array
    """The distance between the flanks, which is the target's scale."""
    slack: Array
    """How far rounding may move a value near the mode."""
    fault: Array

    def tangents(self, be: Backend) -> Tangent:
        """The three tangents, from left to right."""
        return stack(be, self.flanks.rows(0), self.centre, self.flanks.rows(1))

    def hull(self, be: Backend) -> hulls.Hull:
        """The hull of the three tangents, relative to the value at the centre."""
        x, value, slope = self.tangents(be).parts
        return hulls.build(be, x, value - self.centre.value, slope, self.limits[0], self.limits[1])

    def take(self, be: Backend, lanes: Array) -> "Survey":
        """The survey of these lanes alone."""
        centre = Tangent(be.take(self.centre.parts, lanes))
        flanks = Tangent(be.take(self.flanks.parts, lanes))
        arrays = (self.limits, self.span, self.slack, self.fault)
        return Survey(centre, flanks, *(be.take(array, lanes) for array in arrays))


class Bracket(NamedTuple):
    """Tangents, or walls, on either side of the mode."""

    below: Tangent
    above: Tangent

    @property
    def width(self) -> Array:
        return self.above.x - self.below.x

    def flatter_end(self, be: Backend) -> Tangent:
        """The end whose slope is nearer to 0."""
        return choose(be, self.below.slope < -self.above.slope, self.below, self.above)


def explore(be: Backend, target: Target) -> tuple[Survey, Array | int]:
    """Find where the mass of each lane lies.

    Returns:
        The survey, and the number of evaluations in each lane. The survey has the faults that
        the search ran into. It takes concavity for granted, which `inspection` then checks.
    """
    xp = be.xp
    low, high = interior(be, target)
    start, fault, scan_evals = _enter_support(be, target, low, high)
    sound = fault == 0
    bracket, climb_evals = climb(be, target, start, (low, high), sound, _is_nearly_level)
    centre = bracket.flatter_end(be)
    radii = _guess_radii(be, bracket, centre)
    flanks, limits, descent_evals = _descend(be, target, centre, radii, (low, high), sound)
    span = flanks.x[1] - flanks.x[0]

    eps = epsilon(be, span)
    runs_away = xp.maximum(-flanks.x[0], flanks.x[1]) > horizon(be, span) / 4
    fault = flag(be, fault, runs_away | (centre.value > eps**-3), Fault.NOT_INTEGRABLE)
    value_error = eps * xp.abs(centre.value)
    x_error = eps * xp.abs(centre.x) / span
    resolved = (value_error < MOST_ROUNDING_OF_VALUE) & (x_error < _MOST_ROUNDING_OF_X)
    fault = flag(be, fault, ~resolved, Fault.IMPRECISE)
    fault = flag(be, fault, ~_is_nearly_level(be, bracket), Fault.UNSETTLED)

    # The first term allows for large terms that cancel inside log_density, which cannot be seen.
    slack = eps**0.25 + 16 * (value_error + x_error)
    survey = Survey(centre, flanks, limits, span, slack, fault)
    return survey, scan_evals + climb_evals + descent_evals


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
    x = xp.where((x > low) & (x < high), x, instead)
    return xp.minimum(xp.maximum(x, low), high)


class _Scan(NamedTuple):
    passes: Array | int
    best: Tangent


def _enter_support(
    be: Backend, target: Target, low: Array, high: Array
) -> tuple[Tangent, Array, Array | int]:
    """A tangent inside the support, the faults so far, and the number of evaluations."""
    xp = be.xp
    valid = target.low < target.high
    for param in target.params:
        valid = valid & (param == param)

    def is_outside(tangent: Tangent) -> Array:
        return ~(xp.abs(tangent.slope) < math.inf) & valid

    def clearance(end: Array) -> Array:
        return xp.minimum(0.47 * (high - low), 0.1 + xp.abs(end) / 1024)

    def try_comb(scan: _Scan) -> _Scan:
        teeth = column(be, np.arange(_SCAN_POINTS), low) + (0.31 + scan.passes * GOLDEN_SHIFT) % 1
        x = spread(be, teeth * (2 / _SCAN_POINTS) - 1, low, high, most_decades=30.0)
        tried = tangent_at(be, target, x, x)
        values = xp.where(is_outside(tried), -math.inf, tried.value)
        highest = xp.argmax(values, axis=0, keepdims=True)
        best = Tangent(xp.take_along_axis(tried.parts, highest[None], axis=1)).rows(0)
        return _Scan(scan.passes + 1, choose(be, is_outside(scan.best), best, scan.best))

    guess = xp.maximum(xp.clip(high - clearance(high), max=_FIRST_GUESS), low + clearance(low))
    scan = _Scan(0, tangent_at(be, target, guess, guess))
    scan = iterate(be, lambda scan: xp.any(is_outside(scan.best)), try_comb, scan, _SCAN_PASSES)
    fault = flag(be, xp.zeros_like(low, dtype=xp.int32), ~valid, Fault.BAD_INPUT)
    fault = flag(be, fault, is_outside(scan.best), Fault.NO_SUPPORT)
    return scan.best, fault, 1 + scan.passes * _SCAN_POINTS


class _Climb(NamedTuple):
    passes: Array | int
    reach: Array
    """How far from the start the next point may lie. It grows faster than geometrically."""
    bracket: Bracket
    active: Array


def climb(
    be: Backend,
    target: Target,
    start: Tangent,
    ends: tuple[Array, Array],
    active: Array,
    close_enough: Callable[[Backend, Bracket], Array],
) -> tuple[Bracket, Array | int]:
    """Bracket the mode.

    Args:
        be: The backend.
        target: The lanes.
        start: A tangent inside the support.
        ends: Finite points between which the mode lies.
        active: The lanes to search.
        close_enough: Tells in which lanes a bracket is narrow enough.

    Returns:
        The bracket, and the number of evaluations in each lane.
    """
    xp = be.xp
    eps = epsilon(be, start.x)

    def narrow(bracket: Bracket, new: Tangent, active: Array) -> tuple[Bracket, Array]:
        # A NaN slope, as of sqrt(x * x) at 0, moves neither end, and a later pass steps aside.
        bracket = Bracket(
            below=choose(be, active & (new.slope > 0), new, bracket.below),
            above=choose(be, active & (new.slope <= 0), new, bracket.above),
        )
        divisible = bracket.width > eps * xp.abs(bracket.above.x)
        return bracket, active & divisible & ~close_enough(be, bracket)

    def step(state: _Climb) -> _Climb:
        # Interpolation can creep, so late passes alternate with bisection.
        bisects = (state.passes > 4) * (state.passes % 2)
        x = _guess_mode(be, state.bracket, margin=0.002 + 0.498 * bisects)
        x = xp.clip(x, start.x - state.reach, start.x + state.reach)
        new = tangent_at(be, target, xp.where(state.active, x, start.x), start.x)
        reach = state.reach * (3 + state.passes * state.passes)
        return _Climb(state.passes + 1, reach, *narrow(state.bracket, new, state.active))

    reach = 3 + xp.abs(start.x) / 1024
    state = _Climb(0, reach, *narrow(Bracket(*walls(be, *ends)), start, active))
    state = iterate(be, lambda state: xp.any(state.active), step, state, _MAX_PASSES)
    return state.bracket, state.passes


def _is_nearly_level(be: Backend, bracket: Bracket) -> Array:
    """Whether the flatter end of a bracket is within 1/2 of the highest value in it."""
    return be.xp.minimum(bracket.below.slope, -bracket.above.slope) * bracket.width < 0.5


def _skew(bracket: Bracket) -> Array:
    """Where the two tangents cross, from -1/2 to 1/2, which tells how fast the curvature grows."""
    below, above = bracket
    chord = (above.value - below.value) / bracket.width
    return (chord - above.slope) / (below.slope - above.slope) - 0.5


def _guess_mode(be: Backend, bracket: Bracket, margin: Array | float) -> Array:
    """A point at least the share `margin` from each end.

    It is the mode where the slope is a straight line or an exponential.
    """
    xp = be.xp
    below, above = bracket
    skew = _skew(bracket)
    # The logarithm of the factor by which the curvature grows across the bracket.
    room = xp.clip(0.25 - skew * skew, min=0.0125)
    growth = 2 * xp.clip(skew, -0.5, 0.5) * (1 / room + 2) + 1e-6
    secant_share = below.slope / (below.slope - above.slope)
    share = xp.log1p(secant_share * xp.expm1(growth)) / growth
    share = xp.clip(share, margin, 1 - margin)
    # Beside a wall the share is NaN.
    return below.x + bracket.width * xp.where(share > 0, share, 0.5)


def _guess_radii(be: Backend, bracket: Bracket, centre: Tangent) -> Array:
    """The distances to the flanks of a normal with the curvature at `centre`."""
    xp = be.xp
    mean_curvature = (bracket.below.slope - bracket.above.slope) / bracket.width
    log_correction = 6 * xp.clip(_skew(bracket), -0.25, 0.25) * xp.sign(centre.slope)
    variance = xp.exp(log_correction) / mean_curvature
    if_curved = xp.sqrt(2 * variance) + sides(be, variance) * (centre.slope * variance)
    if_straight = xp.minimum(1 / xp.abs(centre.slope), 1 + xp.abs(centre.x))
    return xp.where((if_curved > 0) & (if_curved < math.inf), if_curved, if_straight)


class _Descent(NamedTuple):
    passes: Array | int
    radius: Array
    """How far from the centre the next point lies."""
    near: Tangent
    """The furthest point that has not fallen enough to be a flank."""
    far: Tangent
    """The nearest point that has."""
    active: Array


def _descend(
    be: Backend,
    target: Target,
    centre: Tangent,
    radius: Array,
    ends: tuple[Array, Array],
    active: Array,
) -> tuple[Tangent, Array, Array | int]:
    """The flanks, the limits, and the number of evaluations.

    A side is done when its far point is a flank, or when its near and far points close in on a
    cliff or on the edge of the support.
    """
    xp = be.xp
    side = sides(be, centre.x)
    grain = 4 * epsilon(be, side) * xp.abs(centre.x)

    def distance(point: Tangent) -> Array:
        return side * (point.x - centre.x)

    def next_radius(state: _Descent, new: Tangent, inner: Array, outer: Array) -> Array:
        """Newton's step to a fall of 1, exact for any power law, or else a safer one."""
        fall = centre.value - new.value
        power = state.radius * (-side * new.slope) / fall
        newton = state.radius * xp.exp(-xp.log(fall) / power)
        furthest = state.radius * (4 + state.passes * state.passes) + grain
        guess = xp.where((newton > 0) & (newton < furthest), newton, furthest)
        inside = (guess > 1.05 * inner + grain) & (guess < 0.95 * outer)
        # Newton's steps can creep, so late passes alternate with bisection.
        in_turn = (state.passes < 4) | (state.passes % 2 == 0) | (guess == furthest)
        middle = xp.where(inner > 0, xp.sqrt(inner) * xp.sqrt(outer), outer / 2)
        return xp.where(inside & in_turn, guess, xp.minimum(middle, furthest))

    def step(state: _Descent) -> _Descent:
        x = xp.where(state.active, centre.x + side * state.radius, state.near.x)
        new = tangent_at(be, target, x, centre.x)
        usable = state.active & (new.slope == new.slope)
        has_fallen = centre.value - new.value >= _LEAST_FALL
        near = choose(be, usable & ~has_fallen, new, state.near)
        far = choose(be, usable & has_fallen, new, state.far)

        inner = distance(near)
        outer = distance(far)
        is_flank = centre.value - far.value <= _MOST_FALL
        reach = xp.where(is_flank, outer, inner)
        is_open = outer - inner > (reach[0] + reach[1]) / 4 + grain
        active = state.active & ~is_flank & is_open
        radius = be.cond(
            xp.any(active), lambda: next_radius(state, new, inner, outer), lambda: state.radius
        )
        return _Descent(state.passes + 1, radius, near, far, active)

    bounds = stack(be, *walls(be, *ends))
    state = _Descent(
        passes=0,
        radius=xp.minimum(radius + grain, 0.85 * distance(bounds)),
        near=stack(be, centre, centre),
        far=bounds,
        active=xp.broadcast_to(active, radius.shape),
    )
    state = iterate(be, lambda state: xp.any(state.active), step, state, _MAX_PASSES)
    is_wall = xp.abs(state.far.slope) == math.inf
    found_wall = is_wall & (state.far.x != bounds.x)
    limits = xp.where(found_wall, state.far.x, xp.stack([target.low, target.high]))
    return choose(be, is_wall, state.near, state.far), limits, 2 * state.passes
