"""The support that `low` and `high` declare, and a map onto it for bounds that may be infinite."""

import math
from typing import Any

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope.target import known


def kind(be: Backend, low: Any, high: Any) -> str:
    """ "real", "above", "below" or "interval" if that is known of every element, else "mixed"."""
    finite = []
    for bound in (known(be, low), known(be, high)):
        if bound is None or np.isfinite(bound).any() != np.isfinite(bound).all():
            return "mixed"
        finite.append(int(np.isfinite(bound).all()))
    return (("real", "below"), ("above", "interval"))[finite[0]][finite[1]]


def constraint(kind: str, constraints: Any, mixed: type, low: Array, high: Array) -> Any:
    """The host's own constraint where one fits. `mixed` stands in for a closed upper bound too."""
    if kind == "real":
        return constraints.real
    if kind == "above":
        return constraints.greater_than_eq(low)
    return constraints.interval(low, high) if kind == "interval" else mixed(low, high)


def forward(be: Backend, u: Array, low: Array, high: Array) -> Array:
    """A bijection from the line: the identity, a shifted exponential or a scaled sigmoid."""
    xp, (has_low, has_high, low, high) = be.xp, _finite(be, low, high)
    offset = xp.exp(xp.where(has_low != has_high, u, 0.0))
    bounded = xp.where(has_high, low + (high - low) * be.sigmoid(u), low + offset)
    return xp.where(has_low, bounded, xp.where(has_high, high - offset, u))


def inverse(be: Backend, x: Array, low: Array, high: Array) -> Array:
    xp, (has_low, has_high, low, high) = be.xp, _finite(be, low, high)
    above, below = (
        xp.log(xp.where(*side, 1.0)) for side in ((has_low, x - low), (has_high, high - x))
    )
    return xp.where(has_low, above - below, xp.where(has_high, below, x))


def log_jacobian(be: Backend, u: Array, low: Array, high: Array) -> Array:
    xp, (has_low, has_high, low, high) = be.xp, _finite(be, low, high)
    both = has_low & has_high
    squashed = xp.log(xp.where(both, high - low, 1.0)) + be.log_sigmoid(u) + be.log_sigmoid(-u)
    return xp.where(both, squashed, xp.where(has_low | has_high, u, 0.0))


def _finite(be: Backend, low: Array, high: Array) -> tuple[Array, Array, Array, Array]:
    """Which bounds are finite, and the bounds with 0 for the others, to keep gradients clean."""
    has_low, has_high = low > -math.inf, high < math.inf
    return has_low, has_high, be.xp.where(has_low, low, 0.0), be.xp.where(has_high, high, 0.0)
