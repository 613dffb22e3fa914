"""The growing set of tangents of one concave target, with its hull and its squeeze."""

import math
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.envelope import concavity
from exactdraw.envelope import hull as hulls
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.search import Survey
from exactdraw.envelope.target import NEGLIGIBLE, Tangent


class TangentSet(NamedTuple):
    points: Tangent
    """The first `count` ascend, and the last of those is repeated to fill the arrays."""
    count: Array  # type: ignore[assignment]
    limits: Array
    centre: Tangent
    span: Array
    slack: Array
    fault: Array


def from_survey(be: Backend, found: Survey, capacity: int) -> TangentSet:
    """The set that starts from the survey of a single lane."""
    points, centre = Tangent(found.tangents(be).parts[..., 0]), found.centre.rows(0)
    count = be.asarray(3, found.fault)
    lane = found.limits[:, 0], centre, found.span[0], found.slack[0], found.fault[0]
    return with_capacity(be, TangentSet(points, count, *lane), capacity)


def with_capacity(be: Backend, tangents: TangentSet, capacity: int) -> TangentSet:
    return tangents._replace(points=fit(be, tangents.points, tangents.count, capacity))


def add(be: Backend, tangents: TangentSet, new: Tangent, wanted: Any = True) -> TangentSet:
    """Take in `new`, and heed what it shows of the support and of concavity."""
    xp, old, top = be.xp, tangents.points, tangents.centre.value
    capacity, usable = old.x.shape[0], xp.isfinite(new.slope) & wanted
    merged, count = merge(be, old, tangents.count, new, usable)
    bent = concavity.broken(be, merged, top, tangents.span, tangents.slack)
    outside = new.value == -math.inf
    heavy = merged.value > top - NEGLIGIBLE
    first, last = (
        xp.min(xp.where(heavy, merged.x, math.inf)),
        xp.max(xp.where(heavy, merged.x, -math.inf)),
    )
    bent |= xp.any(outside & (new.x > first) & (new.x < last))
    low = xp.max(xp.where(outside & (new.x < merged.x[0]), new.x, tangents.limits[0]))
    high = xp.min(xp.where(outside & (new.x > merged.x[-1]), new.x, tangents.limits[1]))
    return tangents._replace(
        points=fit(be, merged, count, capacity),
        count=xp.clip(count, max=capacity),
        limits=xp.stack([low, high]),
        fault=flag(be, tangents.fault, bent, Fault.NOT_CONCAVE),
    )


def merge(
    be: Backend, old: Tangent, count: Array, new: Tangent, wanted: Array
) -> tuple[Tangent, Array]:
    """The first `count` of `old` and the `wanted` of `new`, sorted and filled, and their number."""
    xp = be.xp
    both = Tangent(xp.concat([old.parts, new.parts], axis=1))
    kept = xp.concat([_indices(be, old.x.shape[0], count) < count, wanted])
    order, count = xp.argsort(xp.where(kept, both.x, math.inf)), xp.sum(kept, dtype=count.dtype)
    order = be.take(order, xp.minimum(_indices(be, order.shape[0], count), count - 1))
    return Tangent(be.take(both.parts, order)), count


def sandwich(be: Backend, tangents: TangentSet, x: Array) -> tuple[Array, Array]:
    """The squeeze and the hull at a vector of points."""
    xp, points = be.xp, tangents.points
    after = be.searchsorted(points.x, x)
    left, right = (
        Tangent(be.take(points.parts, index))
        for index in (xp.clip(after - 1, min=0), xp.clip(after, max=points.x.shape[0] - 1))
    )
    gap = right.x - left.x
    # Each end has its own weight, so that a hugely negative value at one cannot blur the other.
    chord = left.value * ((right.x - x) / gap) + right.value * ((x - left.x) / gap)
    squeeze = xp.where(gap > 0, chord, xp.where(x == left.x, left.value, -math.inf))
    outside = (x < tangents.limits[0]) | (x > tangents.limits[1])
    return squeeze, xp.where(outside, -math.inf, xp.minimum(left.at(x), right.at(x)))


def hull(be: Backend, tangents: TangentSet, power: float = 1.0) -> hulls.Hull:
    """The hull of the density to a `power`, relative to its value at the centre."""
    x, value, slope = tangents.points.parts
    value = value - tangents.centre.value
    return hulls.build(be, x, power * value, power * slope, *be.xp.unstack(tangents.limits))


def gap(be: Backend, tangents: TangentSet) -> Array:
    """The share of the hull's mass that lies above the squeeze."""
    x, value, _ = tangents.points.parts
    squeeze = hulls.of_chords(be, x, value - tangents.centre.value)
    return 1 - be.xp.exp(be.logsumexp(squeeze.log_mass) - be.logsumexp(hull(be, tangents).log_mass))


def fit(be: Backend, points: Tangent, count: Array, size: int) -> Tangent:
    """The first `count` points in arrays of `size`: filled up, or else evenly thinned."""
    xp = be.xp
    index = _indices(be, size, count) * (xp.clip(count, min=size) - 1) // (size - 1)
    return Tangent(be.take(points.parts, xp.minimum(index, count - 1)))


def _indices(be: Backend, size: int, like: Any) -> Array:
    return be.asarray(be.xp.arange(size), like)
