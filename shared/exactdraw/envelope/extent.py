"""The interval outside which a target has no mass to speak of."""

import math
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope.search import Survey
from exactdraw.envelope.target import NEGLIGIBLE, Target, column, epsilon, evaluate, interior, sides
from exactdraw.loops import iterate

_POINTS_PER_PASS = 16
_MAX_PASSES = 24


class Extent(NamedTuple):
    """Each field has a row for the left end and one for the right."""

    ends: Array
    alive: Array
    """The ends, moved in by a rounding where the target is not finite at them."""
    past: Array
    """The nearest points at which the target was found to be negligible or not finite."""
    at_bound: Array
    at_edge: Array
    """Whether the support ends here although no bound says so."""

    @property
    def abrupt(self) -> Array:
        """Whether the support ends here, for either reason."""
        return self.at_bound | self.at_edge


class Crossing(NamedTuple):
    """A bracket of the place where a log density falls through a level."""

    passes: Array | int
    inner: Array
    outer: Array
    outer_is_finite: Array
    active: Array

    @property
    def num_evals(self) -> Array | int:
        """The evaluations for the two sides of a lane."""
        return 2 * _POINTS_PER_PASS * self.passes


def find(be: Backend, target: Target, survey: Survey) -> tuple[Extent, Array | int]:
    """Where each lane has fallen by `NEGLIGIBLE` or ends, and the evaluations in each lane."""
    xp = be.xp
    flanks = survey.flanks
    side = sides(be, survey.span)
    # A concave target is below each tangent, so it has fallen far enough where a tangent has.
    by_tangent = flanks.x + side * (NEGLIGIBLE + 1) / xp.abs(flanks.slope)
    limits = xp.clip(survey.limits, *interior(be, target))
    tangent_is_nearer = (side * flanks.slope < 0) & (side * by_tangent < side * limits)
    inner = xp.broadcast_to(survey.centre.x, limits.shape)
    outer = xp.where(survey.fault == 0, xp.where(tangent_is_nearer, by_tangent, limits), inner)
    crossing = _cross(be, target, inner, outer, survey.centre.value - NEGLIGIBLE, survey.span)

    alive = xp.where(crossing.outer_is_finite, crossing.outer, crossing.inner)
    bounds = xp.stack([target.low, target.high])
    at_bound = is_near(be, alive, bounds, survey.span)
    at_edge = ~at_bound & (xp.abs(crossing.outer - crossing.inner) < survey.span / 1000)
    extent = Extent(xp.where(at_bound, bounds, alive), alive, crossing.outer, at_bound, at_edge)
    return extent, crossing.num_evals


def find_edge(be: Backend, target: Target, inner: Array, outer: Array, span: Array) -> Crossing:
    """Bracket the first edge of the support from `inner` to `outer`, to within a rounding."""
    return _cross(be, target, inner, outer, -math.inf, span)


def is_near(be: Backend, x: Array, other: Array, span: Array) -> Array:
    """Whether two points are too close for a target of this span to tell them apart."""
    return be.xp.abs(x - other) <= 4 * _grain(be, x, span)


def _cross(
    be: Backend, target: Target, inner: Array, outer: Array, level: Array | float, span: Array
) -> Crossing:
    """Bracket the first point from `inner` to `outer` at which the target is not above `level`.

    A point where it is finite is found roughly, and an edge of the support to the last bit.
    """
    xp = be.xp
    fractions = column(be, np.arange(1, _POINTS_PER_PASS + 1) / _POINTS_PER_PASS, inner)

    def step(old: Crossing) -> Crossing:
        def point(fraction: Array) -> Array:
            return old.outer - (1 - fraction) * (old.outer - old.inner)

        value = evaluate(be, target, point(fractions))
        first_low = xp.min(xp.where(value > level, 2.0, fractions), axis=0)
        is_finite = xp.any((fractions == first_low) & (value > -math.inf), axis=0)
        last_high = xp.clip(first_low - 1 / _POINTS_PER_PASS, max=1.0)
        new_inner = xp.where(old.active & (last_high > 0), point(last_high), old.inner)
        new_outer = xp.where(old.active & (first_low < 1), point(first_low), old.outer)
        is_finite = xp.where(old.active, is_finite, old.outer_is_finite)

        roughly = xp.where(is_finite, xp.abs(new_inner - inner) / 3, 0.0)
        is_open = xp.abs(new_outer - new_inner) > roughly + _grain(be, new_inner, span)
        return Crossing(old.passes + 1, new_inner, new_outer, is_finite, old.active & is_open)

    nowhere = xp.zeros_like(inner, dtype=xp.bool)
    first = Crossing(0, inner, outer, nowhere, ~nowhere)
    return iterate(be, lambda crossing: xp.any(crossing.active), step, first, _MAX_PASSES)


def _grain(be: Backend, x: Array, span: Array) -> Array:
    """The smallest distance from `x` that is worth resolving."""
    return epsilon(be, x) * be.xp.maximum(be.xp.abs(x), span)
