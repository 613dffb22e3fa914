"""The interval outside which a target has no mass to speak of, and how its ends move."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope.search import Survey
from exactdraw.envelope.target import (
    NEGLIGIBLE,
    Target,
    column,
    epsilon,
    evaluate,
    interior,
)

_POINTS, _MAX_PASSES = 16, 24


class Extent(NamedTuple):
    """Each field has a row for the left end and one for the right."""

    ends: Array
    alive: Array
    """The ends, moved in by a rounding where the target is not finite at them."""
    at_bound: Array
    at_edge: Array
    """Whether the support ends here although no bound says so."""

    @property
    def abrupt(self) -> Array:
        return self.at_bound | self.at_edge


def find(be: Backend, target: Target, found: Survey) -> Extent:
    """Where the target has fallen by `NEGLIGIBLE`, or else where its support ends."""
    xp, flanks, centre = be.xp, found.flanks, found.centre
    side = column(be, [-1, 1], centre.x)
    # A concave target is below each tangent, so it has fallen far enough where a tangent has.
    beyond = flanks.x + side * (NEGLIGIBLE + 1) / xp.abs(flanks.slope)
    limits = xp.clip(found.limits, *interior(be, target))
    beyond = xp.where((side * flanks.slope < 0) & (side * beyond < side * limits), beyond, limits)
    start = xp.broadcast_to(centre.x, beyond.shape)
    beyond = xp.where(found.fault == 0, beyond, start)
    inner, outer, fell = _narrow(
        be, lambda x: evaluate(be, target, x), start, beyond, centre.value - NEGLIGIBLE, found.span
    )
    alive, bounds = xp.where(fell, outer, inner), xp.stack([target.low, target.high])
    at_bound = xp.abs(alive - bounds) <= 4 * _grain(be, alive, found.span)
    at_edge = ~at_bound & (xp.abs(outer - inner) < found.span / 1000)
    return Extent(xp.where(at_bound, bounds, alive), alive, at_bound, at_edge)


def motion(be: Backend, target: Target, found: Survey, extent: Extent) -> Array:
    """Zeros that carry the gradient of each end in the bounds and in the parameters."""
    xp = be.xp
    bounds = xp.where(extent.at_bound, xp.stack([target.low, target.high]), 0.0)
    shift = bounds - be.stop_gradient(bounds)
    floats = [i for i, param in enumerate(target.params) if param.dtype == shift.dtype]
    if not floats:
        return shift
    values = xp.stack([target.params[i] for i in floats])[:, None]
    values = xp.where(extent.at_edge & xp.isfinite(values), values, 0.0)
    rates = be.cond(
        xp.any(extent.at_edge & (found.fault == 0)),
        lambda: be.without_gradients(
            partial(_edge_rates, floats=floats), target, found.span, extent.ends
        ),
        lambda: xp.zeros_like(be.stop_gradient(values)),
    )
    rates = xp.where(extent.at_edge, rates, 0.0)
    return shift + xp.sum(rates * (values - be.stop_gradient(values)), axis=0)


def _edge_rates(be: Backend, target: Target, span: Array, ends: Array, floats: list[int]) -> Array:
    """How fast each edge moves with each float parameter, by central differences.

    Automatic differentiation cannot see an edge such as that of `where(x > a, a - x, -inf)`.
    """
    xp, params = be.xp, list(target.params)
    # Axes: the sign of the nudge, the nudged parameter, the side, the lane.
    signs = be.asarray(np.multiply.outer([-1, 1], np.eye(len(floats)))[..., None, None], span)
    steps = []
    for place, i in enumerate(floats):
        size = xp.maximum(xp.abs(params[i]), xp.clip(span, max=1.0))
        params[i] = params[i] + signs[:, :, place] * math.sqrt(epsilon(be, span)) * size
        steps.append(params[i][1, place] - params[i][0, place])
    nudged, reach = target._replace(params=tuple(params)), column(be, [-1, 1], span) * span / 2
    low, high = interior(be, target)
    ends = xp.broadcast_to(ends, (2, len(floats), *ends.shape))
    inner, outer = xp.clip(ends - reach, low, high), xp.clip(ends + reach, low, high)
    edge, *_ = _narrow(be, lambda x: evaluate(be, nudged, x), inner, outer, -math.inf, span)
    return (edge[1] - edge[0]) / xp.stack(steps)


def _narrow(
    be: Backend,
    value_at: Callable[[Array], Array],
    inner: Array,
    outer: Array,
    level: Any,
    span: Array,
) -> tuple[Array, Array, Array]:
    """Bracket the first point past `inner` that is not above `level`, and tell if it is finite.

    A finite one is found roughly, and an edge of the support to the last bit.
    """
    xp, start = be.xp, inner
    fractions = column(be, np.arange(1, _POINTS + 1) / _POINTS, inner)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        passes, inner, outer, fell, active = state
        x = outer - (1 - fractions) * (outer - inner)
        value = value_at(x)
        first_low = xp.min(xp.where(value > level, 2.0, fractions), axis=0)
        before, first = fractions < first_low, fractions == first_low
        outward = xp.sign(outer - inner)
        new_inner = outward * xp.max(outward * xp.where(before, x, inner), axis=0)
        new_outer = outward * xp.min(outward * xp.where(before, outer, x), axis=0)
        fell = xp.where(active, xp.any(first & (value > -math.inf), axis=0), fell)
        active &= outward != 0
        inner, outer = xp.where(active, new_inner, inner), xp.where(active, new_outer, outer)
        enough = xp.where(fell, xp.abs(inner - start) / 3, 0.0) + _grain(be, inner, span)
        return passes + 1, inner, outer, fell, active & (xp.abs(outer - inner) > enough)

    never = xp.zeros_like(inner, dtype=xp.bool)
    _, inner, outer, fell, _ = be.while_loop(
        lambda state: (state[0] < _MAX_PASSES) & xp.any(state[-1]),
        step,
        (0, inner, outer, never, ~never),
    )
    return inner, outer, fell


def _grain(be: Backend, x: Array, span: Array) -> Array:
    return epsilon(be, x) * be.xp.maximum(be.xp.abs(x), span)
