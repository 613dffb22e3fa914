"""How the ends of a support move with whatever a target depends on.

Automatic differentiation cannot see an edge such as that of `where(x > a, a - x, -inf)`, so it
would miss the boundary term of Leibniz's rule. Each function here returns zeros that carry the
gradient of the left and the right end.
"""

import math
from functools import partial

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope import extent as extents
from exactdraw.envelope.extent import Extent
from exactdraw.envelope.search import Survey
from exactdraw.envelope.target import Target, epsilon, interior, sides


def of_ends(be: Backend, target: Target, survey: Survey, extent: Extent) -> Array:
    """The motion with the bounds, the parameters and what the log density closes over."""
    xp = be.xp
    bounds = xp.where(extent.at_bound, xp.stack([target.low, target.high]), 0.0)
    zeros = xp.zeros_like(extent.ends)
    at_edge = extent.at_edge & (survey.fault == 0)

    def of_edges() -> Array:
        with_params = _with_params(be, target, survey.span, extent.ends, at_edge)
        return with_params + _with_closure(be, target, extent, at_edge)

    shift = bounds - be.stop_gradient(bounds) + be.cond(xp.any(at_edge), of_edges, lambda: zeros)
    return gradient_only(be, zeros, shift)


def gradient_only(be: Backend, value: Array, source: Array) -> Array:
    """`value` with the derivatives of `source`, which need not be compiled unless they are used."""
    return be.with_gradient_of(lambda x: x, source, value)


def _with_closure(be: Backend, target: Target, extent: Extent, at_edge: Array) -> Array:
    """The motion with closed-over values: the threshold that is crossed at an edge stays at 0."""
    xp = be.xp
    params = [be.stop_gradient(param) for param in target.params]
    inner = be.stop_gradient(target.log_density.thresholds(extent.alive, *params))
    if inner.shape[-1] == 0:
        return xp.zeros_like(extent.ends)
    past = xp.where(at_edge, extent.past, extent.alive)
    outer = be.stop_gradient(target.log_density.thresholds(past, *params))
    crossed = (xp.sign(inner) != xp.sign(outer)) & xp.isfinite(inner) & xp.isfinite(outer)
    first = xp.argmax(xp.astype(crossed, xp.int32), axis=-1, keepdims=True)

    def threshold(x: Array) -> Array:
        return be.gather(target.log_density.thresholds(x, *params), first)[..., 0]

    slope = be.stop_gradient(be.value_and_grad(threshold, extent.alive)[1])
    moves = xp.any(crossed, axis=-1) & (xp.abs(slope) > 0)
    level = xp.where(moves, threshold(extent.alive), 0.0)
    return (be.stop_gradient(level) - level) / xp.where(moves, slope, 1.0)


def _with_params(be: Backend, target: Target, span: Array, ends: Array, at_edge: Array) -> Array:
    """The motion with the parameters, which can be nudged whatever makes the edge."""
    xp = be.xp
    floats = [i for i, param in enumerate(target.params) if param.dtype == ends.dtype]
    if not floats:
        return xp.zeros_like(ends)
    params = xp.stack([target.params[i] for i in floats])[:, None]
    params = xp.where(at_edge & xp.isfinite(params), params, 0.0)
    rates = be.without_gradients(partial(_edge_rates, floats=floats), target, span, ends)
    return xp.sum(xp.where(at_edge, rates, 0.0) * (params - be.stop_gradient(params)), axis=0)


def _edge_rates(be: Backend, target: Target, span: Array, ends: Array, floats: list[int]) -> Array:
    """How fast each edge moves with each of the parameters `floats`, by central differences."""
    xp = be.xp
    # Axes: the sign of the nudge, the nudged parameter, the side, the lane.
    signs = be.asarray(np.multiply.outer([-1, 1], np.eye(len(floats)))[..., None, None], span)
    params = list(target.params)
    differences = []
    for place, i in enumerate(floats):
        size = xp.maximum(xp.abs(params[i]), xp.clip(span, max=1.0))
        params[i] = params[i] + signs[:, :, place] * math.sqrt(epsilon(be, span)) * size
        differences.append(params[i][1, place] - params[i][0, place])
    nudged = target._replace(params=tuple(params))

    ends = xp.broadcast_to(ends, (2, len(floats), *ends.shape))
    reach = sides(be, span) * span / 2
    inner = xp.clip(ends - reach, *interior(be, target))
    outer = xp.clip(ends + reach, *interior(be, target))
    edge = extents.find_edge(be, nudged, inner, outer, span).inner
    return (edge[1] - edge[0]) / xp.stack(differences)
