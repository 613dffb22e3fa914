"""Adaptive Gauss-Legendre panels: on each, a polynomial matches the density.

The match is measured pointwise and not by the integral. A kink is then pinned closely enough for
the gradient in its position, whose integrand jumps there, to be accurate as well.
"""

from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope import extent as extents
from exactdraw.envelope.extent import Extent
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.search import Survey, survey
from exactdraw.envelope.target import NEGLIGIBLE, Target, column, epsilon, evaluate

_ORDER, _PARTS = 16, 8
_EVEN, _GRADED = np.linspace(0, 1, _PARTS + 1), np.append(0, 6.0 ** np.arange(1 - _PARTS, 1))
_nodes, _weights = np.polynomial.legendre.leggauss(_ORDER)
NODES, WEIGHTS = (_nodes + 1) / 2, _weights / 2
"""The rule on [0, 1]."""
# What the polynomial through the nodes gives at the two ends of a panel.
_EXTRAPOLATE = np.polynomial.legendre.legvander([-1, 1], _ORDER - 1) @ np.linalg.inv(
    np.polynomial.legendre.legvander(_nodes, _ORDER - 1)
)


class Panels(NamedTuple):
    edges: Array
    """Ascending on the leading axis. The last is repeated past `count` panels."""
    count: Any
    found: Survey
    extent: Extent
    fault: Array


def lay(be: Backend, target: Target) -> Panels:
    """Split each lane's worst panel until none is left that misses the density."""
    xp, found = be.xp, survey(be, target)
    extent, lanes = extents.find(be, target, found), target.low.shape[0]
    # A kink or a sharp edge takes up to ten splits. A large batch makes room for fewer of them.
    capacity = 512 if lanes < 256 else 160

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, edges, errors, bent = state
        rows = be.asarray(xp.arange(errors.shape[0]), found.fault)[:, None]
        worst_error = xp.max(errors, axis=0)
        worst = xp.min(xp.where(errors < worst_error, capacity, rows), axis=0)
        left, right = (be.gather(edges, worst[None] + end, axis=0)[0] for end in (0, 1))
        new_edges, graded = _split(be, extent, left, right)
        new_errors, bends = _assess(be, target, found, extent, new_edges, graded, worst_error)
        edges = _splice(be, edges, worst, new_edges[:-1], capacity + 1)
        errors = _splice(be, errors, worst, new_errors, capacity)
        return count + _PARTS - 1, edges, errors, bent | bends

    unknown = xp.full_like(target.low, xp.inf)[None]
    count, edges, errors, bent = be.while_loop(
        lambda state: (state[0] + _PARTS - 1 <= capacity) & xp.any(state[2] > 0),
        step,
        (
            1,
            be.reserve(extent.ends, capacity + 1),
            be.reserve(xp.concat([unknown, xp.zeros_like(unknown)]), capacity),
            xp.zeros_like(target.low, dtype=xp.bool),
        ),
    )
    # A valley may be so deep that the extent ends in it, short of a flank.
    flanks, top = found.flanks, found.centre.value
    cut_off = (flanks.x < extent.ends[0] - found.span / 64) | (
        flanks.x > extent.ends[1] + found.span / 64
    )
    bent = bent | xp.any(cut_off & (flanks.value > top - NEGLIGIBLE), axis=0)
    fault = flag(be, found.fault, bent, Fault.NOT_CONCAVE)
    rough = xp.max(errors, axis=0) > found.slack / 100
    return Panels(edges, count, found, extent, flag(be, fault, rough, Fault.UNSETTLED))


def _split(be: Backend, extent: Extent, left: Array, right: Array) -> tuple[Array, Array]:
    """The edges of a panel's parts, and whether they shrink towards an end of the support."""
    xp, width = be.xp, right - left
    even, graded = column(be, _EVEN, left), column(be, _GRADED, left)
    first, last = xp.unstack(_touches(be, extent, left, right))
    edges = left + xp.where(first & ~last, graded, even) * width
    edges = xp.where(last & ~first, right - xp.flip(graded, axis=0) * width, edges)
    return xp.where(even == 0, left, xp.where(even == 1, right, edges)), first != last


def _touches(be: Backend, extent: Extent, left: Array, right: Array) -> Array:
    """Whether panels touch the left end of the support, and whether they touch the right."""
    ends, abrupt = extent.ends, extent.abrupt
    return be.xp.stack([(left == ends[0]) & abrupt[0], (right == ends[1]) & abrupt[1]])


def _assess(
    be: Backend,
    target: Target,
    found: Survey,
    extent: Extent,
    edges: Array,
    graded: Array,
    before: Array,
) -> tuple[Array, Array]:
    """Each panel's error in spans, or 0 if it is done, and whether the target sags in any."""
    xp, eps = be.xp, epsilon(be, edges)
    left, width = edges[:-1], edges[1:] - edges[:-1]
    fractions = column(be, np.concatenate([[0, 1], NODES]), width)
    x = xp.clip(left + fractions * width, extent.alive[0], extent.alive[1])
    value = evaluate(be, target, x) - found.centre.value
    density = xp.exp(value)
    predicted = xp.tensordot(be.asarray(_EXTRAPOLATE, density), density[2:], axes=1)
    miss = xp.max(xp.abs(predicted - density[:2]), axis=0)
    peak, share = xp.max(density, axis=0), width / found.span
    rounding = eps * (1 + xp.abs(found.centre.value) + xp.abs(found.centre.x) / found.span)
    # Rounding that cancels inside log_density shows as a small miss that splitting does not help.
    noise = (xp.sum(miss * share, axis=0) > before / 2) & (miss < 10 * eps**0.5 * peak) & ~graded
    close = miss * xp.where(graded, share, 1.0) < eps**0.6 / 4 + 8 * rounding * peak
    # At an end even a smooth density can have a singular gradient, as x^a has log(x) at a = 0.
    at_end = xp.any(_touches(be, extent, left, edges[1:]), axis=0)
    errors = share * xp.where(at_end, xp.maximum(miss, peak / 500), miss)
    narrow = (share * peak < 4 * eps**0.7) | (width < 8 * eps * xp.abs(left))
    done = ((noise | close) & ~at_end) | narrow | (found.fault != 0)
    errors = xp.where(~done & (errors > 0), errors, 0.0)

    chord = value[0] + (value[1] - value[0]) * ((x[2:] - x[0]) / (x[1] - x[0]))
    sags = (value[2:] < chord - found.slack - 1e-3 * xp.abs(chord)) & (chord > -NEGLIGIBLE / 3)
    return errors, xp.any(sags, axis=(0, 1))


def _splice(be: Backend, rows: Array, at: Array, new: Array, capacity: int) -> Array:
    """`rows` with row `at` of each lane replaced by all of `new`, cut off at `capacity`."""
    xp, size, added = be.xp, rows.shape[0], new.shape[0] - 1
    index = be.asarray(xp.arange(min(size + added, capacity)), at)[:, None]
    source = xp.where(index > at + added, index - added, size + index - at)
    return be.gather(xp.concat([rows, new]), xp.where(index < at, index, source), axis=0)
