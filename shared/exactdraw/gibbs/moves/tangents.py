"""Four tangents around the bulk of each lane's conditional, for a hull that is used once.

The search starts where warm-up left it and never looks at the current value of a lane, which the
Metropolis step of ARMS forbids. Usually its first placement is kept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from exactdraw.backend import Array
from exactdraw.envelope import hull
from exactdraw.gibbs.model import Model

# In standard deviations, the four points that give a normal density its tightest hull.
_GRID = (-1.6, -0.47, 0.47, 1.6)
_SPAN = _GRID[-1] - _GRID[0]
_NEWTON_PASSES = 3
_MAX_PASSES = 60
# The chords must hold this share of the hull's mass: a floor under a concave lane's acceptance.
_LEAST_SHARE = 0.25
# A point this far below the best one adds little to a hull.
_DEPTHS = 2.5


class Tangents(NamedTuple):
    """Each field has shape (4, lanes). A point of zero density has the value -inf."""

    points: Array
    values: Array
    slopes: Array


class Placement(NamedTuple):
    centre: Array
    scale: Array
    tangents: Tangents
    hull: hull.Hull
    good: Array
    passes: Array
    unfinished: Array


def evaluate(model: Model, density: Callable[[Array], Array], points: Array, work: int) -> Tangents:
    xp = model.be.xp
    values, slopes = model.be.value_and_grad(lambda x: model.map(density, x, work), points)
    return Tangents(points, xp.where(xp.abs(values + slopes) < xp.inf, values, -xp.inf), slopes)


def enclose(model: Model, tangents: Tangents, low: Any, high: Any) -> tuple[hull.Hull, Array]:
    """The hull, in which an outer point of zero density is a wall, and where it is proper."""
    be, (points, values, slopes) = model.be, tangents
    xp, inside = be.xp, values > -be.xp.inf
    wall = be.asarray([[1e12], [0], [0], [-1e12]], points) / (points[3] - points[0])
    slopes = xp.where(inside, slopes, wall)
    built = hull.build(be, points, xp.where(inside, values, values[1] - 100), slopes, low, high)
    closed = ((slopes[0] > 0) | (low > -xp.inf)) & ((slopes[3] < 0) | (high < xp.inf))
    return built, closed & inside[1] & inside[2] & (xp.max(built.log_mass, axis=0) < xp.inf)


def is_concave(xp: Any, tangents: Tangents) -> Array:
    """False where the slopes rise by more than rounding explains."""
    slopes = xp.where(tangents.values > -xp.inf, tangents.slopes, xp.nan)
    slack = 1e-4 * xp.abs(slopes[1:])
    return ~xp.any(slopes[1:] - slopes[:-1] > slack, axis=0)


def newton(xp: Any, placement: Placement, limit: float) -> tuple[Array, Array]:
    """The centre and scale of the normal with the outer slopes, trusted up to a factor `limit`."""
    centre, scale, (_, values, slopes), *_ = placement
    left, right = slopes[0] * scale, slopes[3] * scale
    usable = (left > right) & (values[0] + values[3] > -xp.inf)
    precision = (left - right) / _SPAN
    shift = xp.clip((left + right) / (2 * precision), 1 - limit, limit - 1)
    factor = xp.clip(1 / xp.sqrt(precision), 1 / limit, limit)
    return xp.where(usable, centre + scale * shift, centre), xp.where(usable, scale * factor, scale)


class Search:
    """Places tangents to `density(context, points)`, which has one point and value per lane."""

    def __init__(self, model: Model, density: Callable[[Any, Array], Array], work: int) -> None:
        self._model, self._xp, self._density, self._work = model, model.be.xp, density, work
        self._start, self._place = model.host.compile(self._untried), model.host.compile(self._try)
        self._improve = model.host.compile(self._next_guess)

    def __call__(self, context: Any, centre: Array, scale: Array, wanted: Array) -> Placement:
        be = self._model.be

        def step(last: Placement) -> Placement:
            guess = be.cond(last.passes > 0, lambda: self._improve(last, wanted), lambda: last[:2])
            return self._place(context, *guess, wanted, last.passes)

        return be.while_loop(lambda last: last.unfinished, step, self._start(centre, scale))

    def _untried(self, centre: Array, scale: Array) -> Placement:
        """Blanks for the loop to start from, so that the density is compiled only once."""
        zeros, zero = self._model.zeros, self._model.like
        blank, edges = (zeros(len(_GRID) + extra, len(centre)) for extra in (0, 1))
        built = hull.Hull(edges, *[blank] * (len(hull.Hull._fields) - 1))
        return Placement(
            centre, scale, Tangents(blank, blank, blank), built, blank[0] > 0, zero, zero == 0
        )

    def _try(
        self, context: Any, centre: Array, scale: Array, wanted: Array, passes: Array
    ) -> Placement:
        model, xp = self._model, self._xp
        points = centre + scale * model.be.asarray(_GRID, scale)[:, None]
        tangents = evaluate(model, lambda x: self._density(context, x), points, self._work)
        built, proper = enclose(model, tangents, -xp.inf, xp.inf)
        # By Jensen's inequality, the mass under a chord is at least that at its mean height.
        top, values = xp.max(built.log_mass, axis=0), tangents.values
        chords = (points[1:] - points[:-1]) * xp.exp((values[1:] + values[:-1]) / 2 - top)
        share = xp.sum(chords, axis=0) / xp.sum(xp.exp(built.log_mass - top), axis=0)
        good = proper & (share >= _LEAST_SHARE)
        unfinished = xp.any(wanted & ~good) & (passes < _MAX_PASSES)
        return Placement(centre, scale, tangents, built, good, passes + 1, unfinished)

    def _next_guess(self, placement: Placement, wanted: Array) -> tuple[Array, Array]:
        xp = self._xp
        quick, sure = newton(xp, placement, limit=30.0), self._bracket(placement)
        use_newton = (placement.passes <= _NEWTON_PASSES) & (quick[1] != placement.scale)
        centre, scale = (
            xp.where(placement.good | ~wanted, old, xp.where(use_newton, fast, slow))
            for old, fast, slow in zip(placement[:2], quick, sure, strict=True)
        )
        return centre, scale

    def _bracket(self, placement: Placement) -> tuple[Array, Array]:
        """Push out an end whose tail is too heavy, and pull in one that lies in the depths."""
        xp, (points, values, slopes) = self._xp, placement.tangents
        width, best = points[3] - points[0], xp.max(values, axis=0)
        mode = xp.max(xp.where(values == best, points, -xp.inf), axis=0)
        low = values < best - _DEPTHS
        # Steps of uneven length keep the search from going round in a circle.
        uneven = 0.5 + (placement.passes * 0.618034) % 1
        ends = []
        for k, side in ((0, -1), (3, 1)):
            beyond = low & (side * (points - mode) > 0)
            nearest = side * xp.min(xp.where(beyond, side * points, xp.inf), axis=0)
            pulled = xp.where(
                nearest == points[k], nearest + (mode - nearest) * uneven / 4, nearest
            )
            # A descent is followed until it would reach the depths, and a climb much further.
            fall = xp.where(best > -xp.inf, -side * slopes[k] * width, 0.0)
            push = xp.where(
                fall < 0, 8.0, xp.clip((values[k] - best + _DEPTHS) / xp.abs(fall), max=1.0)
            )
            pushed = points[k] + side * width * uneven * xp.where(push >= 0, push, 1.0)
            ends.append(xp.where(low[k], pulled, pushed))
        return (ends[0] + ends[1]) / 2, (ends[1] - ends[0]) / _SPAN
