"""The support that `low` and `high` declare, and a map onto it for bounds that may be infinite."""

import math
from typing import Any

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope.arguments import known


def kind(be: Backend, low: Any, high: Any) -> str:
    """One of "real", "above" and "interval" if that is known of every element, else "mixed"."""
    low = known(be, low)
    high = known(be, high)
    if low is None or high is None:
        return "mixed"
    if np.isfinite(low).all() and np.isfinite(high).all():
        return "interval"
    if np.isfinite(high).any():
        return "mixed"
    if np.isfinite(low).all():
        return "above"
    return "mixed" if np.isfinite(low).any() else "real"


def constraint(kind: str, constraints: Any, mixed: type, low: Array, high: Array) -> Any:
    """One of the host's `constraints` where that fits this `kind`, and else `mixed(low, high)`."""
    if kind == "real":
        return constraints.real
    if kind == "above":
        return constraints.greater_than_eq(low)
    return constraints.interval(low, high) if kind == "interval" else mixed(low, high)


def forward(be: Backend, u: Array, low: Array, high: Array) -> Array:
    """A bijection from the line: the identity, a shifted exponential or a scaled sigmoid."""
    xp = be.xp
    has_low, has_high, low, high = _finite(be, low, high)
    offset = xp.exp(xp.where(has_low != has_high, u, 0.0))
    bounded = xp.where(has_high, low + (high - low) * be.sigmoid(u), low + offset)
    return xp.where(has_low, bounded, xp.where(has_high, high - offset, u))


def inverse(be: Backend, x: Array, low: Array, high: Array) -> Array:
    """The point that `forward` maps to `x`."""
    xp = be.xp
    has_low, has_high, low, high = _finite(be, low, high)
    above = xp.log(xp.where(has_low, x - low, 1.0))
    below = xp.log(xp.where(has_high, high - x, 1.0))
    return xp.where(has_low, above - below, xp.where(has_high, below, x))


def log_jacobian(be: Backend, u: Array, low: Array, high: Array) -> Array:
    """The log of the absolute slope of `forward` at `u`."""
    xp = be.xp
    has_low, has_high, low, high = _finite(be, low, high)
    both = has_low & has_high
    squashed = xp.log(xp.where(both, high - low, 1.0)) + be.log_sigmoid(u) + be.log_sigmoid(-u)
    return xp.where(both, squashed, xp.where(has_low | has_high, u, 0.0))


def _finite(be: Backend, low: Array, high: Array) -> tuple[Array, Array, Array, Array]:
    """Which bounds are finite, and the bounds with 0 for the others, to keep gradients clean."""
    has_low = low > -math.inf
    has_high = high < math.inf
    return has_low, has_high, be.xp.where(has_low, low, 0.0), be.xp.where(has_high, high, 0.0)
