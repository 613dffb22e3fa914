"""Sums of a smooth function over any number of consecutive integers, from a fixed number of points.

A short range is added up term by term. In a long one only the ends are, and the middle is an
integral, by the Euler-Maclaurin formula with its derivatives taken from the terms about each join.
"""

from functools import cache
from typing import Any

import numpy as np

from exactdraw.arrays import arange
from exactdraw.backend import Array, Backend
from exactdraw.sums.contour import gauss_legendre

_END = 24
"""The terms at each end. The integral joins them `_STENCIL` terms before the last."""
_STENCIL = 6
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
_MIDDLE = 64
POINTS = 2 * _END + _MIDDLE


def term_by_term(be: Backend, first: Array, last: Array, size: int) -> tuple[Array, Array]:
    """Points and weights (..., size) for the sum over at most `size` integers."""
    points = first + arange(be, size, first)
    return be.xp.minimum(points, last), be.xp.astype(points <= last, first.dtype)


def rule(be: Backend, origin: Array, first: Array, last: Array) -> tuple[Array, Array]:
    """Points and weights (..., POINTS) for the sum over the integers from `first` to `last`.

    All three are measured from `origin`, and the arguments have the shape (..., 1). The function
    may be singular where `origin` plus the point is 0, so the integral is taken in the log of that.
    """
    xp = be.xp
    steps = xp.astype(arange(be, _END, first), first.dtype)
    short_points, short_weights = term_by_term(be, first, last, POINTS)
    is_long = last - first >= POINTS
    margin = _END - _STENCIL - 0.5
    start = first + margin
    span = xp.log1p(xp.where(is_long, last - margin - start, 0) / (origin + start))
    nodes, node_weights = (be.asarray(x, first) for x in gauss_legendre(_MIDDLE))
    growth = (origin + start) * xp.expm1(span * nodes)
    middle_weights = node_weights * span * (origin + start + growth)
    end_weights = be.asarray(_end_weights(), first) + xp.zeros_like(span)
    points = xp.concat([first + steps, start + growth, last - steps], axis=-1)
    weights = xp.concat([end_weights, middle_weights, end_weights], axis=-1)
    return xp.where(is_long, points, short_points), xp.where(is_long, weights, short_weights)


@cache
def _end_weights() -> Any:
    """1 for the terms before the join and 0 after it, plus the Euler-Maclaurin correction."""
    distances = np.arange(_STENCIL) + 0.5
    orders = 2 * np.arange(1, _STENCIL + 1)
    moments = (1 - 2.0 ** (1 - orders)) * np.array(_BERNOULLI) / orders
    correction = np.linalg.solve(2 * distances ** (orders[:, None] - 1), moments)
    return np.concatenate([np.ones(_END - 2 * _STENCIL), 1 - correction[::-1], correction])
