"""Categorical draws that stay accurate in single precision however many categories there are."""

from exactdraw.arrays import ByRow, blocks, row_numbers, shape_of
from exactdraw.backend import Array, Backend, Key, Shape

MAX_SEARCH = 1024
"""One uniform number in single precision tells this many equal categories apart to 1e-4."""


def categorical(be: Backend, key: Key, weights: Array, shape: Shape) -> Array:
    """Positions along the last axis of `weights`, whose other axes broadcast to `shape`."""
    xp = be.xp
    *rows, size = shape_of(weights)
    if size > MAX_SEARCH:
        block_key, key = be.split(key)
        parts = blocks(be, weights, MAX_SEARCH)
        block = categorical(be, block_key, xp.sum(parts, axis=-1), shape)
        chosen = row_numbers(be, tuple(rows), shape, weights) * shape_of(parts)[-2] + block
        inside = categorical(be, key, xp.reshape(parts, (-1, MAX_SEARCH))[chosen], shape)
        return block * MAX_SEARCH + inside
    layout = ByRow(be, tuple(rows), shape)
    weights = xp.reshape(weights, (-1, size))
    found = quantile(be, weights, be.uniform(key, layout.shape, weights))
    # Rounding in a parallel sum can leave a sliver for a category of weight 0.
    possible = be.gather(weights > 0, found)
    return layout.ungroup(xp.where(possible, found, xp.argmax(weights, axis=-1, keepdims=True)))


def quantile(be: Backend, weights: Array, uniform: Array) -> Array:
    """The position along the last axis of `weights` that each uniform number stands for.

    `weights` is a vector, or has the leading axes of `uniform`.
    """
    edges = be.xp.cumulative_sum(weights, axis=-1)
    return be.searchsorted(edges[..., :-1] / edges[..., -1:], uniform)
