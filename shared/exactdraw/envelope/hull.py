"""The piecewise-exponential hull of some tangents, for many lanes in lock step.

Pieces lie on the leading axis, so every field has shape (K, *lanes). The hull lies above a concave
function. For any other tangents it is still a proper density, and `propose` draws from exactly the
function that `height` evaluates (Gilks and Wild 1992, section 2.2).
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from exactdraw.backend import Array, Backend


class Hull(NamedTuple):
    """Piece k is the line `peak + slope * (x - anchor)` between `edges[k]` and `edges[k + 1]`."""

    edges: Array
    """The K + 1 ends of the pieces, from `low` to `high`."""
    anchor: Array
    """The higher end of the piece. Measured from there, no exponent is ever positive."""
    peak: Array
    slope: Array
    scale: Array
    """1 / slope, kept finite on a flat piece."""
    decay: Array
    """expm1 of the fall across the piece, in [-1, 0)."""
    log_mass: Array


def build(
    be: Backend,
    points: Array,
    values: Array,
    slopes: Array,
    low: Array | float,
    high: Array | float,
) -> Hull:
    """The hull of the tangents at ascending `points` of [low, high], which may repeat.

    `values` and `slopes` are finite, and an outer slope points inward where its bound is infinite.
    `low` and `high` are arrays or numbers that broadcast with the lanes.
    """
    xp = be.xp
    first, last = (xp.broadcast_to(be.asarray(x, points), points[:1].shape) for x in (low, high))
    edges = xp.concat([first, crossings(be, points, values, slopes), last])
    return from_lines(be, edges, points, values, slopes)


def of_chords(be: Backend, points: Array, values: Array) -> Hull:
    """The chords between ascending `points`, which lie below a concave function."""
    xp = be.xp
    width = points[1:] - points[:-1]
    slopes = xp.where(width > 0, (values[1:] - values[:-1]) / width, 0.0)
    higher = xp.where(slopes > 0, points[1:], points[:-1])
    return from_lines(be, points, higher, xp.maximum(values[1:], values[:-1]), slopes)


def from_lines(be: Backend, edges: Array, points: Array, values: Array, slopes: Array) -> Hull:
    """The hull that follows the line through `points[k]` from `edges[k]` to `edges[k + 1]`."""
    xp = be.xp
    left = edges[:-1]
    right = edges[1:]
    rising = slopes > 0
    anchor = xp.where(rising, right, left)
    peak = values + slopes * (anchor - points)
    # A flat piece is given a fall too small to see, so that one formula serves every slope.
    least_fall = be.asarray(xp.finfo(points.dtype).eps, points)
    width = right - left
    steepness = xp.abs(slopes)
    length = xp.minimum(1 / steepness, width / least_fall)
    decay = xp.expm1(-xp.maximum(steepness * width, least_fall))
    log_mass = peak + xp.log(-decay * length)
    return Hull(edges, anchor, peak, slopes, xp.where(rising, length, -length), decay, log_mass)


def propose(be: Backend, hull: Hull, pick: Array, place: Array) -> tuple[Array, Array]:
    """One draw in each lane, and the hull's height at it.

    The uniforms `pick` choose the piece, and the uniforms `place` the point within it.
    """
    xp = be.xp
    mass = xp.exp(hull.log_mass - xp.max(hull.log_mass, axis=0))
    *before, total = accumulate(mass)
    threshold = pick * total
    passed = (threshold >= mass_so_far for mass_so_far in before)
    fields = _select(be, passed, hull.anchor, hull.peak, hull.scale, hull.decay)
    return _invert(be, hull, place, *fields)


def height(be: Backend, hull: Hull, x: Array) -> Array:
    """The hull at one point of [low, high] in each lane."""
    passed = x >= hull.edges[1:-1]
    anchor, peak, slope = _select(be, passed, hull.anchor, hull.peak, hull.slope)
    return peak + slope * (x - anchor)


def propose_many(be: Backend, hull: Hull, pick: Array, place: Array) -> tuple[Array, ...]:
    """`propose` for vectors of uniforms from one hull of any size. Also returns the pieces."""
    _, mass_so_far = _masses(be, hull)
    piece = be.searchsorted(mass_so_far[1:-1], pick * mass_so_far[-1])
    return *_place(be, hull, piece, place), piece


def quantiles(be: Backend, hull: Hull, fractions: Array) -> tuple[Array, Array]:
    """The points that cut these fractions off one hull's mass, and its height at them."""
    xp = be.xp
    mass, mass_so_far = _masses(be, hull)
    wanted = fractions * mass_so_far[-1]
    piece = be.searchsorted(mass_so_far[1:-1], wanted)
    share = xp.clip((wanted - be.take(mass_so_far, piece)) / be.take(mass, piece), 0.0, 1.0)
    from_anchor = xp.where(be.take(hull.slope, piece) > 0, 1 - share, share)
    return _place(be, hull, piece, from_anchor)


def crossings(be: Backend, points: Array, values: Array, slopes: Array) -> Array:
    """Where each tangent meets the next, clipped to lie between their points."""
    xp = be.xp
    info = xp.finfo(points.dtype)
    left, right = points[:-1], points[1:]
    before, after = slopes[:-1], slopes[1:]
    excess = values[1:] - values[:-1] - after * (right - left)
    crossing = left + excess / (before - after + float(info.smallest_normal))
    # Rounding must favour the flatter tangent: one step too far up a huge slope is a huge spike.
    rounding = 2 * float(info.eps) * (xp.abs(left) + xp.abs(right))
    crossing = crossing - xp.copysign(rounding, before + after)
    return xp.minimum(xp.maximum(crossing, left), right)


def _select(be: Backend, passed: Iterable[Array], *fields: Array) -> list[Array]:
    """Each field in the piece after the inner edges `passed`. Unlike a gather, this fuses."""
    chosen = [field[0] for field in fields]
    for k, test in enumerate(passed, start=1):
        chosen = [be.xp.where(test, field[k], x) for field, x in zip(fields, chosen, strict=True)]
    return chosen


def _masses(be: Backend, hull: Hull) -> tuple[Array, Array]:
    """The relative mass of each piece of one hull, and the mass before each edge."""
    mass = be.xp.exp(hull.log_mass - be.xp.max(hull.log_mass))
    return mass, be.xp.cumulative_sum(mass, include_initial=True)


def _place(be: Backend, hull: Hull, piece: Array, place: Array) -> tuple[Array, Array]:
    """`_invert` in the given pieces of one hull."""
    fields = be.xp.stack([hull.anchor, hull.peak, hull.scale, hull.decay])
    return _invert(be, hull, place, *be.take(fields, piece))


def _invert(
    be: Backend, hull: Hull, place: Array, anchor: Array, peak: Array, scale: Array, decay: Array
) -> tuple[Array, Array]:
    """The point with a share `place` of its piece between it and the anchor, and its height."""
    xp = be.xp
    x = anchor + scale * xp.log1p(place * decay)
    x = xp.minimum(xp.maximum(x, hull.edges[0]), hull.edges[-1])
    return x, peak + (x - anchor) / scale
