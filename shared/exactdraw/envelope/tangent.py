"""Tangents of a log density: points, with the value and the slope at each."""

import math
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.envelope.target import Target


class Tangent(NamedTuple):
    """Points, values and slopes, stacked so that one operation moves all three.

    Outside the support a tangent is a wall: its value is -inf, and its slope is infinite and
    points back to the support.
    """

    parts: Array

    @property
    def x(self) -> Array:
        return self.parts[0]

    @property
    def value(self) -> Array:
        return self.parts[1]

    @property
    def slope(self) -> Array:
        return self.parts[2]

    def rows(self, index: Any) -> "Tangent":
        """The tangents at `index` of the leading axis."""
        return Tangent(self.parts[:, index])

    def neighbours(self) -> tuple["Tangent", "Tangent"]:
        """The left and the right member of each adjacent pair."""
        return self.rows(slice(None, -1)), self.rows(slice(1, None))

    def at(self, x: Array) -> Array:
        """The height of the tangent line at `x`."""
        return self.value + self.slope * (x - self.x)


def tangent_at(be: Backend, target: Target, x: Array, inside: Array) -> Tangent:
    """Evaluate the target at `x`. Any wall faces the point `inside` of the support."""
    value, slope = target.log_density.differentiate(x, *target.params)
    return tangent_or_wall(be, x, value, slope, inside)


def tangent_or_wall(be: Backend, x: Array, value: Array, slope: Array, inside: Array) -> Tangent:
    """A tangent where `value` is finite, and elsewhere a wall that faces the point `inside`."""
    xp = be.xp
    finite = xp.abs(value) < math.inf
    value = xp.where(finite, value, -math.inf)
    slope = xp.where(finite, slope, (inside - x) * math.inf)
    return line(be, x, value, slope)


def walls(be: Backend, low: Array, high: Array) -> tuple[Tangent, Tangent]:
    """Walls at the two ends of an interval, made without evaluating the target."""
    infinity = be.xp.full_like(low, math.inf)
    return line(be, low, -infinity, infinity), line(be, high, -infinity, -infinity)


def line(be: Backend, x: Array, value: Array, slope: Array) -> Tangent:
    """The tangent with these parts."""
    return Tangent(be.xp.stack([x, value, slope]))


def choose(be: Backend, test: Array, if_true: Tangent, otherwise: Tangent) -> Tangent:
    """`where` for tangents."""
    return Tangent(be.xp.where(test, if_true.parts, otherwise.parts))


def stack(be: Backend, *tangents: Tangent) -> Tangent:
    """The tangents as the rows of a new leading axis."""
    return Tangent(be.xp.stack([tangent.parts for tangent in tangents], axis=1))
