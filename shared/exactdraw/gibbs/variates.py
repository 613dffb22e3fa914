"""Draws from the standard laws that exact updates need."""

import math

from exactdraw.backend import Array, Backend, Key

# Each try is accepted at least 19 times in 20.
_GAMMA_TRIES = 32


def choose(be: Backend, log_weights: Array, uniform: Array, axis: int = 0) -> Array:
    """An index along `axis` for each `uniform`, which broadcasts with the other axes."""
    xp = be.xp
    log_weights = xp.moveaxis(xp.where(log_weights < math.inf, log_weights, -math.inf), axis, 0)
    if log_weights.shape[0] == 2:
        return xp.astype(uniform < be.sigmoid(log_weights[1] - log_weights[0]), xp.int32)
    weights = xp.exp(log_weights - xp.max(log_weights, axis=0))
    edges = xp.cumulative_sum(weights, axis=0)
    # Rounding in a parallel sum can leave a sliver for an index of weight 0.
    passed = (edges >= uniform * edges[-1]) & (weights > 0)
    index = xp.reshape(
        be.asarray(xp.arange(len(weights)), weights, xp.int32), (-1,) + (1,) * (weights.ndim - 1)
    )
    first = xp.min(xp.where(passed, index, len(weights)), axis=0)
    return xp.minimum(first, xp.max(xp.where(weights > 0, index, 0), axis=0))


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
