"""The growing set of tangents of one concave target, with its hull and its squeeze."""

import math
from typing import NamedTuple

from exactdraw.arrays import arange
from exactdraw.backend import Array, Backend
from exactdraw.envelope import concavity
from exactdraw.envelope import hull as hulls
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.search import Survey
from exactdraw.envelope.tangent import Tangent
from exactdraw.envelope.target import NEGLIGIBLE


class TangentSet(NamedTuple):
    """Tangents in arrays of a fixed capacity. The fields after `size` are as in a `Survey`."""

    points: Tangent
    """The first `size` ascend, and the last of those is repeated to fill the arrays."""
    size: Array
    limits: Array
    centre: Tangent
    span: Array
    slack: Array
    fault: Array


def start(be: Backend, survey: Survey, points: Tangent, capacity: int) -> TangentSet:
    """The set of those `points` of a single surveyed lane that lie in its support.

    They are checked for concavity with the first ones that are added.
    """
    points = Tangent(points.parts[..., 0])
    usable = be.xp.isfinite(points.slope) | (survey.fault != 0)
    points, size = _sort(be, points, usable, be.xp.sum(usable, dtype=survey.fault.dtype), capacity)
    return TangentSet(
        points=points,
        size=size,
        limits=survey.limits[:, 0],
        centre=survey.centre.rows(0),
        span=survey.span[0],
        slack=survey.slack[0],
        fault=survey.fault[0],
    )


def add(be: Backend, tangents: TangentSet, new: Tangent, wanted: Array | bool = True) -> TangentSet:
    """Take in the `wanted` of `new`, and heed what they show of the support and of concavity."""
    xp = be.xp
    capacity = tangents.points.x.shape[0]
    top = tangents.centre.value
    usable = xp.isfinite(new.slope) & wanted
    points, count = merge(be, tangents.points, tangents.size, new, usable, capacity)
    not_concave = concavity.tangents_bend(be, points, top, tangents.span, tangents.slack)

    # A point outside the support is a new limit, unless there is mass further out.
    outside = new.value == -math.inf
    on_left = new.x < tangents.centre.x
    low = xp.max(xp.where(outside & on_left, new.x, tangents.limits[0]))
    high = xp.min(xp.where(outside & ~on_left, new.x, tangents.limits[1]))
    cut_off = (points.x < low) | (points.x > high)
    not_concave |= xp.any(cut_off & (points.value > top - NEGLIGIBLE))
    return tangents._replace(
        points=points,
        size=count,
        limits=xp.stack([xp.minimum(low, points.x[0]), xp.maximum(high, points.x[-1])]),
        fault=flag(be, tangents.fault, not_concave, Fault.NOT_CONCAVE),
    )


def merge(
    be: Backend, old: Tangent, count: Array, new: Tangent, wanted: Array, capacity: int
) -> tuple[Tangent, Array]:
    """The first `count` of `old` and the `wanted` of `new`, sorted and resized, and how many."""
    xp = be.xp
    both = Tangent(xp.concat([old.parts, new.parts], axis=1))
    kept = xp.concat([arange(be, old.x.shape[0], count) < count, wanted])
    return _sort(be, both, kept, count + xp.sum(wanted, dtype=count.dtype), capacity)


def resize(be: Backend, points: Tangent, count: Array, capacity: int) -> Tangent:
    """The first `count` points in arrays of `capacity`: filled up, or else evenly thinned."""
    return Tangent(be.take(points.parts, _spaced(be, count, capacity)))


def sandwich(be: Backend, tangents: TangentSet, x: Array) -> tuple[Array, Array]:
    """The squeeze and the hull at a vector of points."""
    xp = be.xp
    left, right = _either_side(be, tangents, be.searchsorted(tangents.points.x, x))
    outside = (x < tangents.limits[0]) | (x > tangents.limits[1])
    upper = xp.where(outside, -math.inf, xp.minimum(left.at(x), right.at(x)))
    return _chord(be, left, right, x), upper


def squeeze_on_piece(be: Backend, tangents: TangentSet, x: Array, piece: Array) -> Array:
    """The squeeze at points whose pieces of the hull are known, which saves a search."""
    passed = piece + be.xp.astype(x >= be.take(tangents.points.x, piece), piece.dtype)
    return _chord(be, *_either_side(be, tangents, passed), x)


def hull(be: Backend, tangents: TangentSet, power: float = 1.0) -> hulls.Hull:
    """The hull of the density to a `power`, relative to its value at the centre."""
    x, value, slope = tangents.points.parts
    value = value - tangents.centre.value
    return hulls.build(be, x, power * value, power * slope, tangents.limits[0], tangents.limits[1])


def _sort(
    be: Backend, points: Tangent, kept: Array, count: Array, capacity: int
) -> tuple[Tangent, Array]:
    """The `count` points that are `kept`, ascending and resized, and how many of them remain."""
    xp = be.xp
    order = xp.argsort(xp.where(kept, points.x, math.inf))
    order = be.take(order, _spaced(be, count, capacity))
    return Tangent(be.take(points.parts, order)), xp.clip(count, max=capacity)


def _spaced(be: Backend, count: Array, size: int) -> Array:
    """`size` ascending indices from 0 to `count` - 1. The last repeats if there are too few."""
    xp = be.xp
    index = arange(be, size, count) * (xp.clip(count, min=size) - 1) // (size - 1)
    return xp.minimum(index, count - 1)


def _either_side(be: Backend, tangents: TangentSet, passed: Array) -> tuple[Tangent, Tangent]:
    """The tangents around points that lie past so many of them. Beyond an end, both are the end."""
    parts = tangents.points.parts
    left = be.take(parts, be.xp.clip(passed - 1, min=0))
    right = be.take(parts, be.xp.clip(passed, max=parts.shape[1] - 1))
    return Tangent(left), Tangent(right)


def _chord(be: Backend, left: Tangent, right: Tangent, x: Array) -> Array:
    """The chord between two points at `x`, or -inf where `x` is not between them."""
    xp = be.xp
    # Each end has its own weight, so that a hugely negative value at one cannot blur the other.
    width = right.x - left.x
    chord = left.value * ((right.x - x) / width) + right.value * ((x - left.x) / width)
    between = (x > left.x) & (x <= right.x)
    return xp.where(between, chord, xp.where(x == left.x, left.value, -math.inf))
