"""Four tangents around the bulk of each element's conditional, for a hull that is used once.

The search starts where warm-up left it and never looks at the current value of an element, which
the Metropolis step of ARMS forbids. Usually its first placement is kept.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.envelope import hull

# In standard deviations, the four points that give a normal density its tightest hull.
_GRID = (-1.6, -0.47, 0.47, 1.6)
_SPAN = _GRID[-1] - _GRID[0]
_NEWTON_PASSES = 3
_MOST_PASSES = 60
# The chords must hold this share of the hull's mass: a floor under a concave element's acceptance.
_LEAST_SHARE = 0.25
# A point this far below the best one adds little to a hull.
_DEPTH = 2.5
_GOLDEN = (math.sqrt(5) - 1) / 2


class Tangents(NamedTuple):
    """Each field has shape (4, elements). A point of zero density has the value -inf."""

    points: Array
    values: Array
    slopes: Array


class Placement(NamedTuple):
    centre: Array
    scale: Array
    tangents: Tangents
    hull: hull.Hull
    good: Array
    """Where the hull is proper, and tight enough to draw from."""
    passes: Array


def search(
    be: Backend,
    evaluate: Callable[[Array], tuple[Array, Array]],
    centre: Array,
    scale: Array,
    wanted: Array,
) -> Placement:
    """Place tangents for the `wanted` elements. `evaluate` gives values and slopes at points."""
    xp = be.xp

    def place(last: Placement) -> Placement:
        centre, scale = be.cond(
            last.passes > 0,
            lambda: _next_guess(be, last, wanted),
            lambda: (last.centre, last.scale),
        )
        points = centre + scale * be.asarray(_GRID, scale)[:, None]
        values, slopes = evaluate(points)
        values = xp.where(xp.abs(values + slopes) < math.inf, values, -math.inf)
        tangents = Tangents(points, values, slopes)
        built, is_proper = enclose(be, tangents, -math.inf, math.inf)
        # By Jensen's inequality, the mass under a chord is at least that at its mean height.
        top = xp.max(built.log_mass, axis=0)
        chords = (points[1:] - points[:-1]) * xp.exp((values[1:] + values[:-1]) / 2 - top)
        share = xp.sum(chords, axis=0) / xp.sum(xp.exp(built.log_mass - top), axis=0)
        good = is_proper & (share >= _LEAST_SHARE)
        return Placement(centre, scale, tangents, built, good, last.passes + 1)

    # The loop starts from blanks, so that the density is traced only once.
    edges = xp.broadcast_to(xp.zeros_like(centre), (len(_GRID) + 1, len(centre)))
    blank = edges[1:]
    blank_hull = hull.Hull(edges, *[blank] * (len(hull.Hull._fields) - 1))
    untried = Placement(
        centre, scale, Tangents(blank, blank, blank), blank_hull, blank[0] > 0, blank[0, 0]
    )
    return be.while_loop(
        lambda last: xp.any(wanted & ~last.good) & (last.passes < _MOST_PASSES), place, untried
    )


def enclose(
    be: Backend, tangents: Tangents, low: Array | float, high: Array | float
) -> tuple[hull.Hull, Array]:
    """The hull, in which an outer point of zero density is a wall, and where it is proper."""
    xp = be.xp
    points, values, slopes = tangents
    inside = values > -math.inf
    wall = be.asarray([[1e12], [0], [0], [-1e12]], points) / (points[3] - points[0])
    slopes = xp.where(inside, slopes, wall)
    built = hull.build(be, points, xp.where(inside, values, values[1] - 100), slopes, low, high)
    is_closed = ((slopes[0] > 0) | (low > -math.inf)) & ((slopes[3] < 0) | (high < math.inf))
    return built, is_closed & inside[1] & inside[2] & (xp.max(built.log_mass, axis=0) < math.inf)


def is_concave(be: Backend, tangents: Tangents) -> Array:
    """False where the slopes rise by more than rounding explains."""
    xp = be.xp
    slopes = xp.where(tangents.values > -math.inf, tangents.slopes, math.nan)
    return ~xp.any(slopes[1:] - slopes[:-1] > 1e-4 * xp.abs(slopes[1:]), axis=0)


def fitted_normal(be: Backend, placement: Placement, limit: float) -> tuple[Array, Array]:
    """The centre and scale of the normal with the outer slopes, trusted up to a factor `limit`."""
    xp = be.xp
    centre, scale = placement.centre, placement.scale
    _, values, slopes = placement.tangents
    left = slopes[0] * scale
    right = slopes[3] * scale
    usable = (left > right) & (values[0] + values[3] > -math.inf)
    precision = (left - right) / _SPAN
    shift = xp.clip((left + right) / (2 * precision), 1 - limit, limit - 1)
    factor = xp.clip(1 / xp.sqrt(precision), 1 / limit, limit)
    return xp.where(usable, centre + scale * shift, centre), xp.where(usable, scale * factor, scale)


def _next_guess(be: Backend, placement: Placement, wanted: Array) -> tuple[Array, Array]:
    xp = be.xp
    by_newton = fitted_normal(be, placement, limit=30.0)
    by_bracket = _bracket(be, placement)
    use_newton = (placement.passes <= _NEWTON_PASSES) & (by_newton[1] != placement.scale)
    centre, scale = (
        xp.where(placement.good | ~wanted, old, xp.where(use_newton, quick, sure))
        for old, quick, sure in zip(placement[:2], by_newton, by_bracket, strict=True)
    )
    return centre, scale


def _bracket(be: Backend, placement: Placement) -> tuple[Array, Array]:
    """Push out an end whose tail is too heavy, and pull in one that lies in the depths."""
    xp = be.xp
    points, values, slopes = placement.tangents
    width = points[3] - points[0]
    best = xp.max(values, axis=0)
    mode = xp.max(xp.where(values == best, points, -math.inf), axis=0)
    is_deep = values < best - _DEPTH
    # Steps of uneven length keep the search from going round in a circle.
    uneven = 0.5 + (placement.passes * _GOLDEN) % 1
    ends = []
    for k, side in ((0, -1), (3, 1)):
        beyond = is_deep & (side * (points - mode) > 0)
        nearest = side * xp.min(xp.where(beyond, side * points, math.inf), axis=0)
        pulled = xp.where(nearest == points[k], nearest + (mode - nearest) * uneven / 4, nearest)
        # A descent is followed until it would reach the depths, and a climb much further.
        fall = xp.where(best > -math.inf, -side * slopes[k] * width, 0.0)
        push = xp.where(fall < 0, 8.0, xp.clip((values[k] - best + _DEPTH) / xp.abs(fall), max=1.0))
        pushed = points[k] + side * width * uneven * xp.where(push >= 0, push, 1.0)
        ends.append(xp.where(is_deep[k], pulled, pushed))
    return (ends[0] + ends[1]) / 2, (ends[1] - ends[0]) / _SPAN
