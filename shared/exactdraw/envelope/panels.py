"""Adaptive Gauss-Legendre panels: on each, a polynomial matches the density.

As in QUADPACK (Piessens et al. 1983), the worst panel is split until none is left. But the match is
measured pointwise and not by the integral. A kink is then pinned closely enough for the gradient
in its position, whose integrand jumps there, to be accurate as well.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from exactdraw.arrays import arange
from exactdraw.backend import Array, Backend
from exactdraw.envelope import extent as extents
from exactdraw.envelope import inspection, search
from exactdraw.envelope.extent import Extent
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.search import Survey
from exactdraw.envelope.target import NEGLIGIBLE, Target, column, epsilon, evaluate
from exactdraw.loops import iterate

_ORDER = 16
_nodes, _weights = legendre.leggauss(_ORDER)
NODES = (_nodes + 1) / 2
WEIGHTS = _weights / 2
"""The rule on [0, 1]."""
# What the polynomial through the nodes gives at the two ends of a panel.
_EXTRAPOLATE = legendre.legvander([-1, 1], _ORDER - 1) @ np.linalg.inv(
    legendre.legvander(_nodes, _ORDER - 1)
)

# A panel is split into parts that are even, or that shrink towards an end of the support.
_PARTS = 8
_EVEN = np.linspace(0, 1, _PARTS + 1)
_GRADED = np.append(0, 6.0 ** np.arange(1 - _PARTS, 1))


class Panels(NamedTuple):
    """The intervals on which each lane is integrated."""

    edges: Array
    """Ascending on the leading axis. The last is repeated past `size` panels."""
    size: Array | int
    survey: Survey
    """With all the faults that were found."""
    extent: Extent


class _Subdivision(NamedTuple):
    size: Array | int
    edges: Array
    errors: Array
    sags: Array


def lay(be: Backend, target: Target) -> Panels:
    """Cover the mass of each lane with panels."""
    xp = be.xp
    survey, _ = search.explore(be, target)
    extent, _ = extents.find(be, target, survey)
    fault = inspection.inspect(be, target, survey, extent).fault
    survey = survey._replace(fault=fault)
    # A kink or a sharp edge takes up to ten splits. A large batch makes room for fewer of them.
    capacity = 512 if target.low.shape[0] < 128 else 160

    def split_worst(old: _Subdivision) -> _Subdivision:
        worst_error = xp.max(old.errors, axis=0)
        rows = arange(be, old.errors.shape[0], fault)[:, None]
        worst = xp.min(xp.where(old.errors < worst_error, capacity, rows), axis=0)
        left, right = be.gather(old.edges, xp.stack([worst, worst + 1]), axis=0)
        edges, graded = _split(be, extent, left, right)
        errors, sags = _assess(be, target, survey, extent, edges, graded, worst_error)
        return _Subdivision(
            size=old.size + _PARTS - 1,
            edges=_splice(be, old.edges, worst, edges[:-1], capacity + 1),
            errors=_splice(be, old.errors, worst, errors, capacity),
            sags=old.sags | sags,
        )

    unknown = xp.full_like(target.low, math.inf)
    state = _Subdivision(
        size=1,
        edges=be.reserve(extent.ends, capacity + 1),
        errors=be.reserve(xp.stack([unknown, xp.zeros_like(unknown)]), capacity),
        sags=xp.zeros_like(unknown, dtype=xp.bool),
    )
    most_splits = (capacity - 1) // (_PARTS - 1)
    state = iterate(be, lambda state: xp.any(state.errors > 0), split_worst, state, most_splits)

    fault = flag(be, fault, state.sags | _misses_a_flank(be, survey, extent), Fault.NOT_CONCAVE)
    fault = flag(be, fault, xp.max(state.errors, axis=0) > survey.slack / 100, Fault.UNSETTLED)
    return Panels(state.edges, state.size, survey._replace(fault=fault), extent)


def _misses_a_flank(be: Backend, survey: Survey, extent: Extent) -> Array:
    """Whether a valley is so deep that the extent ends in it."""
    flanks = survey.flanks
    margin = survey.span / 64
    outside = (flanks.x < extent.ends[0] - margin) | (flanks.x > extent.ends[1] + margin)
    return be.xp.any(outside & (flanks.value > survey.centre.value - NEGLIGIBLE), axis=0)


def _split(be: Backend, extent: Extent, left: Array, right: Array) -> tuple[Array, Array]:
    """The edges of a panel's parts, and whether they shrink towards an end of the support."""
    xp = be.xp
    width = right - left
    even = column(be, _EVEN, left)
    is_first, is_last = _touches_ends(extent, left, right)
    edges = left + xp.where(is_first & ~is_last, column(be, _GRADED, left), even) * width
    from_right = right - column(be, _GRADED[::-1].copy(), left) * width
    edges = xp.where(is_last & ~is_first, from_right, edges)
    # Rounding must not move the two outer edges.
    edges = xp.where(even == 0, left, xp.where(even == 1, right, edges))
    return edges, is_first != is_last


def _touches_ends(extent: Extent, left: Array, right: Array) -> tuple[Array, Array]:
    """Whether panels touch the left end of the support, and whether they touch the right."""
    abrupt = extent.abrupt
    return (left == extent.ends[0]) & abrupt[0], (right == extent.ends[1]) & abrupt[1]


def _assess(
    be: Backend,
    target: Target,
    survey: Survey,
    extent: Extent,
    edges: Array,
    graded: Array,
    whole_error: Array,
) -> tuple[Array, Array]:
    """Judge the parts of a panel whose error was `whole_error`.

    Returns:
        Each part's error in spans, or 0 if it is done, and whether the target sags below a chord.
    """
    xp = be.xp
    eps = epsilon(be, edges)
    centre = survey.centre
    left = edges[:-1]
    width = edges[1:] - left
    share = width / survey.span

    # The two ends of each part, and then its nodes.
    fractions = column(be, np.concatenate([[0, 1], NODES]), width)
    x = xp.clip(left + fractions * width, extent.alive[0], extent.alive[1])
    value = evaluate(be, target, x) - centre.value
    density = xp.exp(value)
    peak = xp.max(density, axis=0)
    predicted = xp.tensordot(be.asarray(_EXTRAPOLATE, density), density[2:], axes=1)
    miss = xp.max(xp.abs(predicted - density[:2]), axis=0)

    rounding = eps * (1 + xp.abs(centre.value) + xp.abs(centre.x) / survey.span)
    is_close = miss * xp.where(graded, share, 1.0) < eps**0.6 / 4 + 8 * rounding * peak
    # Rounding that cancels inside log_density shows as a small miss that splitting does not help.
    split_in_vain = xp.sum(miss * share, axis=0) > whole_error / 2
    is_noise = split_in_vain & (miss < 10 * eps**0.5 * peak) & ~graded
    is_narrow = (share * peak < 4 * eps**0.7) | (width < 8 * eps * xp.abs(left))
    # At an end even a smooth density can have a singular gradient, as x^a has log(x) at a = 0.
    is_first, is_last = _touches_ends(extent, left, edges[1:])
    at_end = is_first | is_last
    done = ((is_close | is_noise) & ~at_end) | is_narrow | (survey.fault != 0)
    errors = share * xp.where(at_end, xp.maximum(miss, peak / 500), miss)
    errors = xp.where(~done & (errors > 0), errors, 0.0)

    chord = value[0] + (value[1] - value[0]) * ((x[2:] - x[0]) / (x[1] - x[0]))
    sags = (value[2:] < chord - survey.slack - 1e-3 * xp.abs(chord)) & (chord > -NEGLIGIBLE / 3)
    return errors, xp.any(sags, axis=(0, 1))


def _splice(be: Backend, rows: Array, at: Array, new: Array, capacity: int) -> Array:
    """`rows` with row `at` of each lane replaced by all of `new`, cut off at `capacity`."""
    xp = be.xp
    size = rows.shape[0]
    added = new.shape[0] - 1
    index = arange(be, min(size + added, capacity), at)[:, None]
    source = xp.where(index > at + added, index - added, size + index - at)
    return be.gather(xp.concat([rows, new]), xp.where(index < at, index, source), axis=0)
