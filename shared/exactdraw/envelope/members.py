"""The members of `LogConcave`. Each returns its result, NaN where there is a fault, and the faults.

A target has one axis of lanes here, and values have shape (n, lanes). `batched` does the reshaping.
"""

import math
from functools import partial
from typing import Any

from exactdraw import newton
from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import ars, extent, integrals, lanes, search
from exactdraw.envelope.faults import or_nan
from exactdraw.envelope.integrals import Grid, Masses
from exactdraw.envelope.panels import Panels
from exactdraw.envelope.target import (
    Tangent,
    Target,
    by_lanes,
    column,
    epsilon,
    evaluate_smoothly,
    horizon,
    tangent,
)

Outcome = tuple[Array, Array]
_MAX_NEWTON_STEPS = 200


def sample(be: Backend, target: Target, key: Key, count: int) -> Outcome:
    if target.low.shape == (1,) and count >= ars.BULK:
        single = target.map(lambda part: part[0])
        run = be.without_gradients(partial(ars.draw, count=count), single, key)
        return run.samples[:, None], run.tangents.fault[None]

    def draw(key: Key, chunk: Target) -> Outcome:
        return be.without_gradients(partial(lanes.draw, count=count), chunk, key)

    return by_lanes(be, key, draw, be.chunks.drawn_lanes, target)


def reparametrize(be: Backend, target: Target, x: Array) -> Outcome:
    """Draws `x` with the first two derivatives that keep their cdf fixed."""
    grid = integrals.grid(be, target)
    upper = x > grid.panels.found.centre.x
    return _outcome(be, grid, _follow(be, grid, integrals.masses(be, grid), x, upper, 0.0))


def log_normalizer(be: Backend, target: Target) -> Outcome:
    grid = integrals.grid(be, target)
    return _outcome(be, grid, _log_mass(be, grid) + grid.panels.found.centre.value)


def log_prob(be: Backend, target: Target, x: Array) -> Outcome:
    xp, grid = be.xp, integrals.grid(be, target)
    centre = grid.panels.found.centre
    value = evaluate_smoothly(be, target, x, centre.x) - centre.value - _log_mass(be, grid)
    return _outcome(be, grid, xp.where(xp.isnan(x), math.nan, value))


def mean(be: Backend, target: Target) -> Outcome:
    grid, (_, z, _, _) = _expectations(be, target)
    return _outcome(be, grid, grid.panels.found.centre.x + grid.panels.found.span * z)


def variance(be: Backend, target: Target) -> Outcome:
    grid, (_, z, square, _) = _expectations(be, target)
    return _outcome(be, grid, grid.panels.found.span**2 * (square - z * z))


def entropy(be: Backend, target: Target) -> Outcome:
    grid, (mass, _, _, value) = _expectations(be, target)
    return _outcome(be, grid, be.xp.log(mass * grid.panels.found.span) - value)


def cdf(be: Backend, target: Target, x: Array) -> Outcome:
    xp, grid, far = be.xp, integrals.grid(be, target), horizon(be, x)
    sums, upper = integrals.masses(be, grid), x > grid.panels.found.centre.x
    share = integrals.tail(be, grid, sums, xp.clip(x, -far, far), upper) / sums.total
    return _outcome(be, grid, xp.where(xp.isnan(x), math.nan, xp.where(upper, 1 - share, share)))


def icdf(be: Backend, target: Target, q: Array) -> Outcome:
    xp, grid = be.xp, integrals.grid(be, target)
    sums, upper, proper = integrals.masses(be, grid), q > 0.5, (q > 0) & (q < 1)
    share = xp.where(proper, xp.where(upper, 1 - q, q), 0.5)
    x = be.without_gradients(_solve, target, grid.panels, sums, share, upper)
    x = _follow(be, grid, sums, x, upper, share - be.stop_gradient(share))
    at_edge = grid.panels.extent.at_edge
    low = xp.where(at_edge[0], grid.edges[0], target.low)
    high = xp.where(at_edge[1], grid.edges[-1], target.high)
    end = xp.where(q == 0, low, xp.where(q == 1, high, math.nan))
    return _outcome(be, grid, xp.where(proper, x, end))


def mode(be: Backend, target: Target) -> Outcome:
    xp, eps = be.xp, epsilon(be, target.low)
    found, reach, below, above = be.without_gradients(_bracket_mode, target)
    x = xp.where(below.slope < -above.slope, below.x, above.x)
    # The mode moves so that a short chord across it stays level. This holds at a kink too.
    across = x + column(be, [-1, 1], x) * eps**0.4 * (found.span + eps**0.5 * xp.abs(x))
    across = xp.clip(across, reach.alive[0], reach.alive[1])
    values = target.log_density(across, *target.params)
    slopes = be.without_gradients(tangent, target, across, x).slope
    tilt, bend = values[1] - values[0], slopes[0] - slopes[1]
    x = x + (tilt - be.stop_gradient(tilt)) / xp.where(bend > 1 / horizon(be, x), bend, math.inf)
    ends = reach.ends + extent.motion(be, target, found, reach)
    never_rises = (below.slope == math.inf) & (above.slope < 0)
    x = xp.where(never_rises, ends[0], xp.where(above.slope == -math.inf, ends[1], x))
    return or_nan(be, x, found.fault), found.fault


def _bracket_mode(be: Backend, target: Target) -> tuple[Any, ...]:
    found = search.survey(be, target)
    reach, grain = extent.find(be, target, found), epsilon(be, found.span) * found.span

    def close_enough(be: Any, below: Tangent, above: Tangent) -> Array:
        return (above.x - below.x < grain) | (above.slope == 0)

    walls, sound = search.walls(be, *reach.alive), found.fault == 0
    return found, reach, *search.climb(be, target, found.centre, *walls, sound, close_enough)[:2]


def _outcome(be: Backend, grid: Grid, result: Array) -> Outcome:
    return or_nan(be, result, grid.panels.fault), grid.panels.fault


def _log_mass(be: Backend, grid: Grid) -> Array:
    return be.xp.log(be.xp.sum(integrals.per_panel(be, grid), axis=0) * grid.panels.found.span)


def _expectations(be: Backend, target: Target) -> tuple[Grid, tuple[Array, ...]]:
    """The mass, and the means of z, of its square and of the log density."""
    xp, grid = be.xp, integrals.grid(be, target)

    def weights(z: Array, value: Array) -> Array:
        return xp.stack([xp.ones_like(z), z, z * z, value], axis=2)

    sums = xp.sum(integrals.per_panel(be, grid, weights), axis=0)
    return grid, (sums[0], *xp.unstack(sums[1:] / sums[0]))


def _follow(be: Backend, grid: Grid, sums: Masses, x: Array, upper: Array, change: Any) -> Array:
    """`x`, moving so that its tail's share moves only by `change`, whose value is zero."""
    xp, found = be.xp, grid.panels.found
    safe = xp.where(xp.isnan(x), found.centre.x, x)
    share = integrals.tail(be, grid, sums, safe, upper) / sums.total
    drift = (share - be.stop_gradient(share) - change) * sums.total
    density = integrals.density(be, grid, safe)
    step = xp.where(upper, drift, -drift) / xp.where(density > 0, density, math.inf) * found.span
    slope = be.without_gradients(tangent, grid.target, safe, safe).slope
    # The density changes along the step, which matters to second derivatives.
    return x + step - xp.where(xp.isfinite(slope), slope, 0.0) * step * step / 2


def _solve(
    be: Backend, target: Target, panels: Panels, sums: Masses, share: Array, upper: Array
) -> Array:
    """The point whose tail has this share, by Newton's method on the concave log of the tail."""
    xp, edges, reach = be.xp, panels.edges, panels.extent
    grid = Grid(target, panels, edges)
    eps, wanted = epsilon(be, share), share * sums.total
    before = xp.where(upper, sums.total - wanted, wanted)
    panel = be.searchsorted(sums.before[1:-1].T, before.T).T
    left, right = be.gather(edges, panel, axis=0), be.gather(edges, panel + 1, axis=0)
    # A deep tail reaches past the panels, but no further than an exponential would.
    extra = xp.where(reach.abrupt, 0.0, 20 * (edges[-1] - edges[0]))
    low = xp.broadcast_to(xp.maximum(edges[0] - extra[0], grid.target.low), share.shape)
    high = xp.broadcast_to(xp.minimum(edges[-1] + extra[1], grid.target.high), share.shape)

    def step(index: Array | int, x: Array) -> newton.Step:
        mass = integrals.tail(be, grid, sums, x, upper)
        miss = xp.log(mass / wanted)
        length = mass / integrals.density(be, grid, x) * grid.panels.found.span
        proposal = xp.where(mass > 0, x + xp.where(upper, miss, -miss) * length, xp.nan)
        converged = (xp.abs(miss) < eps**0.5) | (xp.abs(proposal - x) <= eps * xp.abs(x))
        # Close to an edge at 0, the answer may be many decades nearer than the last point.
        cut = xp.where(mass > 0, be.asarray(0.5 - 0.4999 * (index % 2), x), 0.5)
        return newton.Step((miss > 0) == upper, proposal, converged, cut)

    active = xp.broadcast_to(grid.panels.fault == 0, share.shape)
    return newton.find_root(be, step, (left + right) / 2, (low, high), active, _MAX_NEWTON_STEPS)
