"""Draws from the standard laws that exact updates need, and their normalisers."""

import math
from functools import reduce
from itertools import accumulate

from exactdraw.backend import Array, Backend, Key

# Each try is accepted at least 19 times in 20.
_GAMMA_TRIES = 32
# Sums up to these lengths are written out, so that the compiler can fuse them.
_FEW_TERMS = 4
_FEW_WEIGHTS = 8
# In standard deviations. A little further out, the normal CDF underflows in float32.
_FAR_TAIL = 11.0


def choose(be: Backend, log_weights: Array, uniform: Array, axis: int = 0) -> Array:
    """An index along `axis` for each `uniform`, which broadcasts with the other axes."""
    return invert(be, cumulative(be, be.xp.moveaxis(log_weights, axis, 0)), uniform)


def cumulative(be: Backend, log_weights: Array) -> Array:
    """The chance of each index up to the last but one, or of a lower one, along the first axis."""
    xp = be.xp
    log_weights = xp.where(log_weights < math.inf, log_weights, -math.inf)
    if len(log_weights) == 2:
        return be.sigmoid(log_weights[:1] - log_weights[1:])
    weights = xp.exp(log_weights - xp.max(log_weights, axis=0))
    if len(weights) <= _FEW_WEIGHTS:
        edges = xp.stack(list(accumulate(xp.unstack(weights))))
    else:
        # A parallel sum may round so as to leave a sliver for an index of weight 0.
        edges = xp.where(weights > 0, xp.cumulative_sum(weights, axis=0), 0.0)
        (edges,) = be.prefix(lambda a, b: (xp.maximum(a[0], b[0]),), (edges[0],), (edges[1:],))
    return edges[:-1] / edges[-1]


def invert(be: Backend, edges: Array, uniform: Array) -> Array:
    """The index at which each `uniform` falls among `cumulative` chances."""
    passed = be.xp.astype(edges < uniform, be.xp.int32)
    return passed[0] if len(passed) == 1 else be.xp.sum(passed, axis=0, dtype=be.xp.int32)


def log_gamma(be: Backend, key: Key, shape: Array) -> Array:
    """The logs of Gamma draws with rate 1, which stay finite for the smallest shapes.

    The method is that of Marsaglia and Tsang (2000), "A simple method for generating gamma
    variables", on the shape plus one.
    """
    xp = be.xp
    key, boost_key = be.split(key)
    centre = shape + 2 / 3
    slope = 1 / xp.sqrt(9 * centre)

    def attempt(state: tuple[Key, Array, Array, Array]) -> tuple[Key, Array, Array, Array]:
        key, log_cube, waiting, tries = state
        key, normal_key, test_key = be.split(key, 3)
        z = be.normal(normal_key, shape.shape, shape)
        proposal = 3 * xp.log1p(slope * z)
        log_ratio = z**2 / 2 + centre * (proposal - xp.expm1(proposal))
        accepted = waiting & (be.uniform(test_key, shape.shape, shape) < xp.exp(log_ratio))
        return key, xp.where(accepted, proposal, log_cube), waiting & ~accepted, tries + 1

    start = (key, xp.zeros_like(shape), shape > 0, xp.zeros_like(xp.sum(shape)))
    _, log_cube, _, _ = be.while_loop(
        lambda s: xp.any(s[2]) & (s[3] < _GAMMA_TRIES), attempt, start
    )
    return xp.log(centre) + log_cube + xp.log(be.uniform(boost_key, shape.shape, shape)) / shape


def log_sum(be: Backend, x: Array, axis: int) -> Array:
    """log(sum(exp(x))), whose gradient is 0 and not NaN where all of `x` is -inf."""
    xp = be.xp
    parts = xp.unstack(x, axis=axis) if x.shape[axis] <= _FEW_TERMS else ()
    if len(parts) == 2:
        is_first = parts[0] > parts[1]
        top, other = xp.where(is_first, *parts), xp.where(is_first, *parts[::-1])
        return top + xp.log(1 + xp.exp(other - xp.where(top > -math.inf, top, 0.0)))
    top = be.stop_gradient(reduce(xp.maximum, parts) if parts else xp.max(x, axis=axis))
    shift = xp.where(top > -math.inf, top, 0.0)
    if parts:
        total = reduce(xp.add, (xp.exp(part - shift) for part in parts))
    else:
        total = xp.sum(xp.exp(x - xp.expand_dims(shift, axis=axis)), axis=axis)
    return top + xp.log(xp.where(top > -math.inf, total, 1.0))


def log_normal_mass(be: Backend, low: Array | None, high: Array | None) -> Array:
    """The log of a standard normal's mass between two ends, of which one may be None (infinite)."""
    if low is None or high is None:
        return _log_normal_cdf(be, -low if high is None else high)  # type: ignore[operator]
    xp = be.xp
    is_upper = low + high > 0
    outer = _log_normal_cdf(be, xp.where(is_upper, -high, low))
    inner = _log_normal_cdf(be, xp.where(is_upper, -low, high))
    is_empty = outer >= inner
    mass = inner + xp.log(-xp.expm1(xp.where(is_empty, -1.0, outer - inner)))
    return xp.where(is_empty, -math.inf, mass)


def truncated_normal(be: Backend, uniform: Array, low: Array, high: Array) -> Array:
    """Standard normal draws between `low` and `high`, by inversion, however far in a tail."""
    xp = be.xp
    is_upper = low + high > 0
    outer = _log_normal_cdf(be, xp.where(is_upper, -high, low))
    inner = _log_normal_cdf(be, xp.where(is_upper, -low, high))
    log_p = inner + xp.log(uniform + (1 - uniform) * xp.exp(outer - inner))
    far = -xp.sqrt(-2 * log_p - xp.log(-2 * math.tau * log_p))
    far = far + (_log_normal_cdf(be, far) - log_p) / (far + 1 / far)
    x = xp.where(log_p > -(_FAR_TAIL**2) / 2, be.ndtri(xp.exp(log_p)), far)
    return xp.where(is_upper, -x, x)


def _log_normal_cdf(be: Backend, x: Array) -> Array:
    """Far in the tail, the density times a continued fraction for Mills' ratio."""
    xp = be.xp
    is_far = x < -_FAR_TAIL
    t = xp.where(is_far, -x, _FAR_TAIL)
    mills = 1 / (t + 1 / (t + 2 / (t + 3 / (t + 4 / (t + 5 / t)))))
    near = be.erfc(xp.where(is_far, 0.0, -x / math.sqrt(2))) / 2
    return xp.log(xp.where(is_far, mills / math.sqrt(math.tau), near)) - xp.where(
        is_far, t**2 / 2, 0.0
    )
