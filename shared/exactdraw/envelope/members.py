"""The members of `LogConcave`. Each returns its result, NaN where there is a fault, and the faults.

A target has one axis of lanes here, and values have shape (n, lanes). `batched` does the reshaping.
Draws and quantiles get the implicit gradients of Figurnov, Mohamed and Mnih (2018).
"""

import math
from typing import NamedTuple

from exactdraw import newton
from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import ars, inspection, integrals, lanes, motion, search
from exactdraw.envelope import extent as extents
from exactdraw.envelope.extent import Extent
from exactdraw.envelope.faults import or_nan
from exactdraw.envelope.integrals import Grid, Masses
from exactdraw.envelope.panels import Panels
from exactdraw.envelope.search import Bracket, Survey
from exactdraw.envelope.tangent import tangent_at
from exactdraw.envelope.target import Target, by_lanes, epsilon, evaluate_smoothly, horizon, sides

Outcome = tuple[Array, Array]
"""A result, and the fault of each lane."""
_MAX_NEWTON_STEPS = 200


def sample(be: Backend, target: Target, key: Key, count: int) -> Outcome:
    """`count` draws from each lane, without gradients."""

    def draw(be: Backend, target: Target) -> Outcome:
        if target.low.shape == (1,) and count >= ars.BULK:
            run = ars.draw(be, target.map(lambda array: array[0]), key, None, count=count)
            return run.samples[:, None], run.tangents.fault[None]

        def draw_chunk(key: Key, chunk: Target) -> Outcome:
            return lanes.draw(be, key, chunk, count)

        return by_lanes(be, key, draw_chunk, be.chunks.drawn_lanes, target)

    return be.without_gradients(draw, target)


def reparametrize(be: Backend, target: Target, x: Array) -> Outcome:
    """The draws `x`, with the first two derivatives that keep their cdf fixed."""
    grid = integrals.make_grid(be, target)
    upper = x > grid.survey.centre.x
    return _outcome(be, grid, _hold_tail(be, grid, integrals.masses(be, grid), x, upper, 0.0))


def log_normalizer(be: Backend, target: Target) -> Outcome:
    """The log of the integral of exp(log_density)."""
    grid = integrals.make_grid(be, target)
    return _outcome(be, grid, _log_mass(be, grid) + grid.survey.centre.value)


def log_prob(be: Backend, target: Target, x: Array) -> Outcome:
    """The normalised log density at `x`, which is -inf outside the support."""
    xp = be.xp
    grid = integrals.make_grid(be, target)
    centre = grid.survey.centre
    value = evaluate_smoothly(be, target, x, centre.x) - centre.value - _log_mass(be, grid)
    return _outcome(be, grid, xp.where(xp.isnan(x), math.nan, value))


def mean(be: Backend, target: Target) -> Outcome:
    """The mean."""
    grid = integrals.make_grid(be, target)
    return _outcome(be, grid, grid.survey.centre.x + grid.survey.span * _moments(be, grid).z)


def variance(be: Backend, target: Target) -> Outcome:
    """The variance."""
    grid = integrals.make_grid(be, target)
    moments = _moments(be, grid)
    return _outcome(be, grid, grid.survey.span**2 * (moments.z_squared - moments.z**2))


def entropy(be: Backend, target: Target) -> Outcome:
    """The differential entropy, in nats."""
    grid = integrals.make_grid(be, target)
    moments = _moments(be, grid)
    return _outcome(be, grid, be.xp.log(moments.mass * grid.survey.span) - moments.log_density)


def cdf(be: Backend, target: Target, x: Array) -> Outcome:
    """The probability of a value of at most `x`."""
    xp = be.xp
    grid = integrals.make_grid(be, target)
    sums = integrals.masses(be, grid)
    upper = x > grid.survey.centre.x
    far = horizon(be, x)
    share = integrals.tail(be, grid, sums, xp.clip(x, -far, far), upper) / sums.total
    probability = xp.where(upper, 1 - share, share)
    return _outcome(be, grid, xp.where(xp.isnan(x), math.nan, probability))


def icdf(be: Backend, target: Target, q: Array) -> Outcome:
    """The quantiles at the probabilities `q`. Those at 0 and 1 are the ends of the support."""
    xp = be.xp
    grid = integrals.make_grid(be, target)
    sums = integrals.masses(be, grid)
    upper = q > 0.5
    proper = (q > 0) & (q < 1)
    share = xp.where(proper, xp.where(upper, 1 - q, q), 0.5)
    x = be.without_gradients(_solve_tail, target, grid.panels, sums, share, upper)
    x = _hold_tail(be, grid, sums, x, upper, change=share - be.stop_gradient(share))

    at_edge = grid.panels.extent.at_edge
    low = xp.where(at_edge[0], grid.edges[0], target.low)
    high = xp.where(at_edge[1], grid.edges[-1], target.high)
    end = xp.where(q == 0, low, xp.where(q == 1, high, math.nan))
    return _outcome(be, grid, xp.where(proper, x, end))


def mode(be: Backend, target: Target) -> Outcome:
    """A point of highest density."""
    xp = be.xp
    eps = epsilon(be, target.low)
    survey, extent, bracket = be.without_gradients(_bracket_mode, target)
    x = bracket.flatter_end(be).x

    # The mode moves so that a short chord across it stays level. This holds at a kink too.
    half_width = eps**0.4 * (survey.span + eps**0.5 * xp.abs(x))
    across = xp.clip(x + sides(be, x) * half_width, extent.alive[0], extent.alive[1])
    values = target.log_density(across, *target.params)
    slopes = be.without_gradients(tangent_at, target, across, x).slope
    tilt = values[1] - values[0]
    bend = slopes[0] - slopes[1]
    x = x + (tilt - be.stop_gradient(tilt)) / xp.where(bend > 1 / horizon(be, x), bend, math.inf)

    ends = extent.ends + motion.of_ends(be, target, survey, extent)
    never_rises = (bracket.below.slope == math.inf) & (bracket.above.slope < 0)
    never_falls = bracket.above.slope == -math.inf
    x = xp.where(never_rises, ends[0], xp.where(never_falls, ends[1], x))
    return or_nan(be, x, survey.fault), survey.fault


def _bracket_mode(be: Backend, target: Target) -> tuple[Survey, Extent, Bracket]:
    """The inspected survey, the extent, and the narrowest bracket of the mode."""
    survey, _ = search.explore(be, target)
    extent, _ = extents.find(be, target, survey)
    fault = inspection.inspect(be, target, survey, extent).fault
    grain = epsilon(be, survey.span) * survey.span

    def close_enough(be: Backend, bracket: Bracket) -> Array:
        return (bracket.width < grain) | (bracket.above.slope == 0)

    ends = extent.alive[0], extent.alive[1]
    bracket, _ = search.climb(be, target, survey.centre, ends, fault == 0, close_enough)
    return survey._replace(fault=fault), extent, bracket


def _outcome(be: Backend, grid: Grid, result: Array) -> Outcome:
    return or_nan(be, result, grid.survey.fault), grid.survey.fault


def _log_mass(be: Backend, grid: Grid) -> Array:
    """The log normaliser, less the value at the centre."""
    return be.xp.log(be.xp.sum(integrals.per_panel(be, grid), axis=0) * grid.survey.span)


class _Moments(NamedTuple):
    """The mass of a grid and some means, where z is the distance from the centre in spans."""

    mass: Array
    z: Array
    z_squared: Array
    log_density: Array


def _moments(be: Backend, grid: Grid) -> _Moments:
    xp = be.xp

    def weights(z: Array, value: Array) -> Array:
        return xp.stack([xp.ones_like(z), z, z * z, value], axis=2)

    sums = xp.sum(integrals.per_panel(be, grid, weights), axis=0)
    return _Moments(sums[0], *xp.unstack(sums[1:] / sums[0]))


def _hold_tail(
    be: Backend, grid: Grid, sums: Masses, x: Array, upper: Array, change: Array | float
) -> Array:
    """`x`, moving so that its tail's share moves only by `change`, whose value is zero."""
    xp = be.xp
    safe = xp.where(xp.isnan(x), grid.survey.centre.x, x)
    share = integrals.tail(be, grid, sums, safe, upper) / sums.total
    surplus = (share - be.stop_gradient(share) - change) * sums.total
    density = integrals.density(be, grid, safe)
    step = xp.where(upper, surplus, -surplus) / xp.where(density > 0, density, math.inf)
    step = step * grid.survey.span
    # The density changes along the step, which matters to second derivatives.
    slope = be.without_gradients(tangent_at, grid.target, safe, safe).slope
    moved = x + step - xp.where(xp.isfinite(slope), slope, 0.0) * step * step / 2
    return motion.gradient_only(be, be.stop_gradient(x), moved)


def _solve_tail(
    be: Backend, target: Target, panels: Panels, sums: Masses, share: Array, upper: Array
) -> Array:
    """The point whose tail has this share, by Newton's method on the concave log of the tail."""
    xp = be.xp
    eps = epsilon(be, share)
    edges = panels.edges
    grid = Grid(target, panels, edges)
    wanted = share * sums.total

    mass_before = xp.where(upper, sums.total - wanted, wanted)
    panel = be.searchsorted(sums.before[1:-1].T, mass_before.T).T
    start = (be.gather(edges, panel, axis=0) + be.gather(edges, panel + 1, axis=0)) / 2
    # A deep tail reaches past the panels, but no further than an exponential would.
    extra = xp.where(panels.extent.abrupt, 0.0, 20 * (edges[-1] - edges[0]))
    low = xp.broadcast_to(xp.maximum(edges[0] - extra[0], target.low), share.shape)
    high = xp.broadcast_to(xp.minimum(edges[-1] + extra[1], target.high), share.shape)

    def step(index: Array | int, x: Array) -> newton.Step:
        mass = integrals.tail(be, grid, sums, x, upper)
        miss = xp.log(mass / wanted)
        length = mass / integrals.density(be, grid, x) * panels.survey.span
        proposal = xp.where(mass > 0, x + xp.where(upper, miss, -miss) * length, math.nan)
        converged = (xp.abs(miss) < eps**0.5) | (xp.abs(proposal - x) <= eps * xp.abs(x))
        # Close to an edge at 0, the answer may be many decades nearer than the last point.
        cut = xp.where(mass > 0, be.asarray(0.5 - 0.4999 * (index % 2), x), 0.5)
        return newton.Step((miss > 0) == upper, proposal, converged, cut)

    active = xp.broadcast_to(panels.survey.fault == 0, share.shape)
    return newton.find_root(be, step, start, (low, high), active, _MAX_NEWTON_STEPS)
