"""The points on which `arms` builds a hull for a target that need not be concave.

Between two points the hull follows their tangents where these lie above the chord, and the chord
elsewhere. It therefore dominates wherever the target is concave, or convex as in a heavy tail.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope import hull as hulls
from exactdraw.envelope import search
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.tangents import fit, merge
from exactdraw.envelope.target import (
    Tangent,
    Target,
    epsilon,
    horizon,
    interior,
    line,
    stack,
    tangent,
)

POINTS_PER_ROUND, _COMB_POINTS = 32, 96
_FIRST_POINTS, _CAPACITY, _MAX_ROUNDS = 384, 2048, 300
_TOLERATED_DOUBT = 1e-3
"""An interval is split while more than this share of all the mass is in doubt there."""


class Mesh(NamedTuple):
    points: Tangent
    """As in a `TangentSet`, but with the bounds and with points outside the support, at -inf."""
    count: Array  # type: ignore[assignment]
    num_evals: Array


def start(be: Backend, target: Target) -> Mesh:
    """Points on every scale from tiny to a million. Refinement goes further if the slopes ask."""
    xp, (low, high) = be.xp, interior(be, target)
    fractions = be.asarray((np.arange(_FIRST_POINTS) + 0.31) * 2 / _FIRST_POINTS - 1, low)
    ends = stack(be, *search.walls(be, low, high))
    two = be.asarray(2, low, xp.int32)
    mesh = Mesh(fit(be, ends, two, _CAPACITY), two, 0 * two)
    x = search.spread(be, fractions, low, high, 6.0)
    return add(be, target, mesh, x, (x > low) & (x < high))


def add(be: Backend, target: Target, mesh: Mesh, x: Array, wanted: Array) -> Mesh:
    xp, new = be.xp, tangent(be, target, x, x)
    new = line(be, x, new.value, xp.where(xp.isfinite(new.slope), new.slope, 0.0))
    room = mesh.count + x.shape[0] <= _CAPACITY
    points, count = merge(be, mesh.points, mesh.count, new, wanted & room)
    return Mesh(points.rows(slice(_CAPACITY)), count, mesh.num_evals + x.shape[0])


def comb(be: Backend, target: Target, mesh: Mesh, shift: Any) -> Array:
    """Even points across and around the modes found so far, as others are likeliest to be there."""
    xp, (x, value, _), (low, high) = be.xp, mesh.points.parts, interior(be, target)
    heavy = value >= xp.max(value) - 10
    first, last = xp.min(xp.where(heavy, x, high)), xp.max(xp.where(heavy, x, low))
    first, last = xp.maximum(2 * first - last, low), xp.minimum(2 * last - first, high)
    fractions = (be.asarray(np.arange(_COMB_POINTS), x) + 0.01 + 0.98 * shift) / _COMB_POINTS
    return first + (last - first) * fractions


def refine(be: Backend, target: Target, mesh: Mesh) -> Mesh:
    """Split the intervals whose mass is most in doubt, until none matters."""
    xp = be.xp

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        rounds, mesh, _ = state
        doubt, cut = _doubts(be, mesh)
        worst = xp.argsort(-doubt)[:POINTS_PER_ROUND]
        wanted = be.take(doubt, worst) > math.log(_TOLERATED_DOUBT)
        return rounds + 1, add(be, target, mesh, be.take(cut, worst), wanted), xp.any(wanted)

    def unfinished(state: tuple[Any, ...]) -> Array:
        rounds, mesh, went_on = state
        return (rounds < _MAX_ROUNDS) & went_on & (mesh.count + POINTS_PER_ROUND <= _CAPACITY)

    return be.while_loop(unfinished, step, (0, mesh, mesh.count > 0))[1]


def hull(be: Backend, mesh: Mesh) -> hulls.Hull:
    """The hull, relative to the highest point. Pieces 2i and 2i + 1 cover interval i."""
    xp, points = be.xp, _relative(be, mesh)
    left, right = points.neighbours()
    both = (left.value > -math.inf) & (right.value > -math.inf) & (right.x > left.x)
    chord = (right.value - left.value) / (right.x - left.x)
    concave = both & (left.slope > chord) & (right.slope < chord)
    # A chord is drawn from its higher end, and a point beside a gap covers all of that interval.
    lower_end = xp.where(left.value >= right.value, right.x, left.x)
    crossing = xp.where(concave, hulls.crossings(be, *points.parts), lower_end)
    x, value, slope = xp.stack([left.parts, right.parts], axis=-1)
    slope = xp.where((both & ~concave)[:, None], chord[:, None], slope)
    lines = xp.reshape(xp.stack([x, value, xp.where(value > -math.inf, slope, 1.0)]), (3, -1))
    edges = xp.reshape(xp.stack([left.x, crossing], axis=1), (-1,))
    return hulls.from_lines(be, xp.concat([edges, points.x[-1:]]), *lines)


def fault(be: Backend, target: Target, mesh: Mesh) -> Array:
    xp, (x, value, _) = be.xp, mesh.points.parts
    top, eps, mass = xp.max(value), epsilon(be, x), _shares(be, _log_masses(be, mesh))
    code = flag(be, 0 * mesh.count, ~(target.low < target.high), Fault.BAD_INPUT)
    code = flag(be, code, top == -math.inf, Fault.NO_SUPPORT)
    size, width = xp.maximum(-x[:-1], x[1:]), x[1:] - x[:-1]
    # Mass at the very ends of the dtype's range means that more lies beyond them.
    far = horizon(be, x) ** 0.85
    remote = xp.sum(xp.where((xp.maximum(x[:-1], -x[1:]) > far) | (size < 1 / far), mass, 0.0))
    code = flag(be, code, (top > eps**-3) | (remote > _TOLERATED_DOUBT), Fault.NOT_INTEGRABLE)
    coarse = xp.sum(xp.where(width < 16 * eps * size, mass, 0.0))
    blurred = (eps * xp.abs(top) > search.MOST_ROUNDING_OF_VALUE) | (coarse > 0.05)
    code = flag(be, code, blurred, Fault.IMPRECISE)
    return flag(be, code, ~(xp.max(_doubts(be, mesh)[0]) < math.log(0.02)), Fault.UNSETTLED)


def _relative(be: Backend, mesh: Mesh) -> Tangent:
    x, value, slope = mesh.points.parts
    return line(be, x, value - be.xp.max(value), slope)


def _log_masses(be: Backend, mesh: Mesh) -> Array:
    return be.xp.logaddexp(*be.xp.unstack(be.xp.reshape(hull(be, mesh).log_mass, (-1, 2)), axis=1))


def _shares(be: Backend, log_mass: Array) -> Array:
    log_mass = be.xp.clip(log_mass, max=horizon(be, log_mass))
    return be.xp.exp(log_mass - be.logsumexp(log_mass))


def _doubts(be: Backend, mesh: Mesh) -> tuple[Array, Array]:
    """The log of the share of all mass that is in doubt in each interval, and where to cut it."""
    xp, eps = be.xp, epsilon(be, mesh.points.x)
    left, right = _relative(be, mesh).neighbours()
    middle, width = left.x / 2 + right.x / 2, right.x - left.x
    log_mass = _log_masses(be, mesh)
    both = (left.value > -math.inf) & (right.value > -math.inf)
    # The tangents stray from the chord by this much, and by any amount beside a gap.
    guesses, chord = (left.at(middle), right.at(middle)), (left.value + right.value) / 2
    stray = xp.where(both, (xp.abs(guesses[0] - chord) + xp.abs(guesses[1] - chord)) / 4, 100.0)
    # Around an inflection a mode may hide above the chord, as high as one tangent says.
    inflects = both & ((guesses[0] > chord) != (guesses[1] > chord))
    hidden = xp.where(inflects, xp.maximum(*guesses) + xp.log(width), -math.inf)
    floor = xp.where(both, xp.minimum(left.value, right.value), -math.inf)
    known = be.logsumexp(floor + xp.log(width))
    log_doubt = xp.maximum(log_mass, hidden) + xp.log(xp.clip(stray, max=100.0)) - known
    # Far out, a cut goes a few times further than the last point, not halfway to the horizon.
    reach = 8 * (1 + xp.minimum(xp.abs(left.x), xp.abs(right.x)))
    cut = xp.clip(middle, -reach, reach)
    divisible = (width > 2 * eps * xp.abs(middle)) & (log_doubt > -math.inf)
    return xp.where(divisible, log_doubt, -math.inf), cut
