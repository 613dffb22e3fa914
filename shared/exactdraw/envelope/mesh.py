"""The points on which `arms` builds a hull for a target that need not be concave.

Between two points the hull follows their tangents where these lie above the chord, and the chord
elsewhere. It therefore dominates wherever the target is concave, or convex as in a heavy tail.
"""

import math
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope import extent, overflow, search, tangent_set
from exactdraw.envelope import hull as hulls
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.tangent import Tangent, line, stack, tangent_at, walls
from exactdraw.envelope.target import Target, epsilon, horizon, interior
from exactdraw.loops import iterate

POINTS_PER_ROUND = 32
_COMB_POINTS = 96
_FIRST_POINTS = 384
_CAPACITY = 2048
_MAX_ROUNDS = 300
_TOLERATED_ERROR = 1e-3
"""An interval is split while its mass may be wrong by more than this share of all the mass."""


class Mesh(NamedTuple):
    """The points at which a target has been evaluated."""

    points: Tangent
    """As in a `TangentSet`, but with the bounds and with points outside the support, at -inf."""
    size: Array
    num_evals: Array

    def top(self, be: Backend) -> Array:
        """The highest value."""
        return be.xp.max(self.points.value)


def start(be: Backend, target: Target) -> Mesh:
    """Points on every scale from tiny to a million. Refinement goes further if the slopes ask."""
    low, high = interior(be, target)
    two = be.asarray(2, low, be.xp.int32)
    bounds = tangent_set.resize(be, stack(be, *walls(be, low, high)), two, _CAPACITY)
    fractions = be.asarray((np.arange(_FIRST_POINTS) + 0.31) * 2 / _FIRST_POINTS - 1, low)
    x = search.spread(be, fractions, low, high, most_decades=6.0)
    return add(be, target, Mesh(bounds, two, num_evals=0 * two), x, (x > low) & (x < high))


def add(be: Backend, target: Target, mesh: Mesh, x: Array, wanted: Array) -> Mesh:
    """Evaluate the target at `x`, and take in the `wanted` points if there is room."""
    xp = be.xp
    new = tangent_at(be, target, x, x)
    new = line(be, x, new.value, xp.where(xp.isfinite(new.slope), new.slope, 0.0))
    has_room = mesh.size + x.shape[0] <= _CAPACITY
    points, size = tangent_set.merge(be, mesh.points, mesh.size, new, wanted & has_room, _CAPACITY)
    return Mesh(points, size, mesh.num_evals + x.shape[0])


def comb(be: Backend, target: Target, mesh: Mesh, shift: Array | float) -> Array:
    """Even points across and around the modes found so far, as others are likeliest to be there.

    A `shift` from 0 to 1 moves them by up to their spacing.
    """
    xp = be.xp
    x = mesh.points.x
    low, high = interior(be, target)
    heavy = mesh.points.value >= mesh.top(be) - 10
    first = xp.min(xp.where(heavy, x, high))
    last = xp.max(xp.where(heavy, x, low))
    left = xp.maximum(2 * first - last, low)
    right = xp.minimum(2 * last - first, high)
    fractions = (be.asarray(np.arange(_COMB_POINTS), x) + 0.01 + 0.98 * shift) / _COMB_POINTS
    return left + (right - left) * fractions


class _Refinement(NamedTuple):
    mesh: Mesh
    has_split: Array


def refine(be: Backend, target: Target, mesh: Mesh) -> Mesh:
    """Split the intervals whose mass is least certain, until none matters."""
    xp = be.xp

    def step(state: _Refinement) -> _Refinement:
        log_error = _log_errors(be, state.mesh)
        worst = xp.argsort(-log_error)[:POINTS_PER_ROUND]
        wanted = be.take(log_error, worst) > math.log(_TOLERATED_ERROR)
        x = be.take(_cuts(be, state.mesh), worst)
        return _Refinement(add(be, target, state.mesh, x, wanted), xp.any(wanted))

    def unfinished(state: _Refinement) -> Array:
        return state.has_split & (state.mesh.size + POINTS_PER_ROUND <= _CAPACITY)

    return iterate(be, unfinished, step, _Refinement(mesh, mesh.size > 0), _MAX_ROUNDS).mesh


def hull(be: Backend, mesh: Mesh) -> hulls.Hull:
    """The hull, relative to the highest point. Pieces 2i and 2i + 1 cover interval i."""
    xp = be.xp
    points = _relative(be, mesh)
    left, right = points.neighbours()
    in_support = (left.value > -math.inf) & (right.value > -math.inf) & (right.x > left.x)
    chord = (right.value - left.value) / (right.x - left.x)
    concave = in_support & (left.slope > chord) & (right.slope < chord)

    # A chord is drawn from its higher end, and a point beside a gap covers all of that interval.
    lower_end = xp.where(left.value >= right.value, right.x, left.x)
    crossing = xp.where(concave, hulls.crossings(be, *points.parts), lower_end)
    edges = xp.reshape(xp.stack([left.x, crossing], axis=1), (-1,))
    edges = xp.concat([edges, points.x[-1:]])

    x, value, slope = xp.stack([left.parts, right.parts], axis=-1)
    slope = xp.where((in_support & ~concave)[:, None], chord[:, None], slope)
    slope = xp.where(value > -math.inf, slope, 1.0)
    return hulls.from_lines(be, edges, *(xp.reshape(part, (-1,)) for part in (x, value, slope)))


def fault(be: Backend, target: Target, mesh: Mesh) -> tuple[Array, Array | int]:
    """What is wrong with the target as far as a refined mesh shows, and the further evaluations."""
    xp = be.xp
    left, right = mesh.points.neighbours()
    top = mesh.top(be)
    eps = epsilon(be, top)
    log_mass = xp.clip(_log_masses(be, mesh), max=horizon(be, top))
    log_total = be.logsumexp(log_mass)

    def share(intervals: Array) -> Array:
        return xp.sum(xp.where(intervals, xp.exp(log_mass - log_total), 0.0))

    code = flag(be, 0 * mesh.size, ~(target.low < target.high), Fault.BAD_INPUT)
    code = flag(be, code, top == -math.inf, Fault.NO_SUPPORT)

    # Mass at the very ends of the dtype's range means that more lies beyond them.
    far = horizon(be, top) ** 0.85
    magnitude = xp.maximum(-left.x, right.x)
    remote = (xp.maximum(left.x, -right.x) > far) | (magnitude < 1 / far)
    code = flag(
        be, code, (top > eps**-3) | (share(remote) > _TOLERATED_ERROR), Fault.NOT_INTEGRABLE
    )
    overflows, num_evals = _overflows(be, target, mesh, top + log_total)
    code = flag(be, code, overflows, Fault.OVERFLOW)

    unresolved = right.x - left.x < 16 * eps * magnitude
    blurred = (eps * xp.abs(top) > search.MOST_ROUNDING_OF_VALUE) | (share(unresolved) > 0.05)
    code = flag(be, code, blurred, Fault.IMPRECISE)
    settled = xp.max(_log_errors(be, mesh)) < math.log(0.02)
    return flag(be, code, ~settled, Fault.UNSETTLED), num_evals


def _overflows(
    be: Backend, target: Target, mesh: Mesh, log_mass: Array
) -> tuple[Array, Array | int]:
    """Whether the formula breaks down past the outer finite points, and the evaluations to tell."""
    xp = be.xp
    x, value, _ = mesh.points.parts
    finite = xp.astype(value > -math.inf, xp.int32)
    first = xp.argmax(finite)
    last = _CAPACITY - 1 - xp.argmax(xp.flip(finite))
    inner = Tangent(be.take(mesh.points.parts, xp.stack([first, last])))
    outer = be.take(x, xp.clip(xp.stack([first - 1, last + 1]), 0, _CAPACITY - 1))

    mode = be.take(x, xp.argmax(value)[None])
    scale = xp.maximum(xp.abs(inner.x - mode), xp.exp(log_mass - mesh.top(be)))
    has_mass = inner.value + xp.log(scale) > log_mass + math.log(overflow.TOLERATED_LOSS)
    doubtful = has_mass & (outer != xp.stack(interior(be, target)))

    def probe() -> tuple[Array, Array | int]:
        edge = extent.find_edge(be, target, inner.x, xp.where(doubtful, outer, inner.x), scale)
        at_bound = extent.is_near(be, edge.inner, xp.stack([target.low, target.high]), scale)
        broken = overflow.cuts_off_mass(be, target, edge.inner, edge.outer, log_mass, scale)
        return xp.any(broken & doubtful & ~at_bound), edge.num_evals + overflow.PROBES

    return be.cond(xp.any(doubtful), probe, lambda: (xp.any(doubtful), 0))


def _relative(be: Backend, mesh: Mesh) -> Tangent:
    """The points, with values relative to the highest."""
    x, value, slope = mesh.points.parts
    return line(be, x, value - mesh.top(be), slope)


def _log_masses(be: Backend, mesh: Mesh) -> Array:
    """The log of the hull's mass in each interval."""
    log_mass = hull(be, mesh).log_mass
    return be.xp.logaddexp(log_mass[0::2], log_mass[1::2])


def _log_errors(be: Backend, mesh: Mesh) -> Array:
    """The log of the share of all mass by which the hull may be wrong in each interval."""
    xp = be.xp
    left, right = _relative(be, mesh).neighbours()
    middle = left.x / 2 + right.x / 2
    width = right.x - left.x
    in_support = (left.value > -math.inf) & (right.value > -math.inf)

    # The tangents stray from the chord by this much, and by any amount beside a gap.
    chord = (left.value + right.value) / 2
    from_left = left.at(middle)
    from_right = right.at(middle)
    stray = (xp.abs(from_left - chord) + xp.abs(from_right - chord)) / 4
    stray = xp.where(in_support, xp.clip(stray, max=100.0), 100.0)

    # Around an inflection a mode may hide above the chord, as high as one tangent says.
    inflects = in_support & ((from_left > chord) != (from_right > chord))
    log_hidden = xp.where(inflects, xp.maximum(from_left, from_right) + xp.log(width), -math.inf)

    log_least_total = be.logsumexp(xp.minimum(left.value, right.value) + xp.log(width))
    log_error = xp.maximum(_log_masses(be, mesh), log_hidden) + xp.log(stray) - log_least_total
    divisible = width > 2 * epsilon(be, width) * xp.abs(middle)
    return xp.where(divisible & (log_error > -math.inf), log_error, -math.inf)


def _cuts(be: Backend, mesh: Mesh) -> Array:
    """Where to split each interval."""
    xp = be.xp
    left, right = mesh.points.neighbours()
    # Far out, a cut goes a few times further than the last point, not halfway to the horizon.
    reach = 8 * (1 + xp.minimum(xp.abs(left.x), xp.abs(right.x)))
    return xp.clip(left.x / 2 + right.x / 2, -reach, reach)
