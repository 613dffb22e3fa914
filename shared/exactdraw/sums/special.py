"""The two parts of a log probability that stay accurate however large the counts are.

Differences of log-gamma functions lose their digits. Loader (2000), "Fast and accurate computation
of binomial probabilities", writes them as a Stirling remainder, which is small, and a deviance.
"""

import math
from collections.abc import Sequence

from exactdraw.backend import Array, Backend

_STIRLING_FROM = 10
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
_DEVIANCE_WITHIN = 0.2
_DEVIANCE_SERIES = tuple(1 / odd for odd in range(3, 21, 2))


def is_double(be: Backend, x: Array) -> bool:
    """Whether `x` is in double precision."""
    return be.xp.finfo(x.dtype).bits > 32


def negligible(be: Backend, x: Array) -> float:
    """How many nats below its peak a mass no longer counts in the precision of `x`."""
    return 32.0 if is_double(be, x) else 18.0


def flushed(be: Backend, x: Array) -> Array:
    """`x` with its derivatives, but 0 where a product of two such numbers could be subnormal.

    Subnormal numbers slow a matrix product down, and make a complex `log1p` NaN in torch.
    """
    least = be.xp.finfo(x.dtype).smallest_normal ** 0.5
    return x - be.stop_gradient(be.xp.where(x < least, x, 0))


def stirling_remainder(be: Backend, x: Array) -> Array:
    """log x! - x log x + x, for real x >= 0."""
    xp = be.xp
    is_small = x < _STIRLING_FROM
    large = xp.where(is_small, x + _STIRLING_FROM, x)
    series = (
        xp.log(2 * math.pi * large) / 2 + _polynomial(_STIRLING_SERIES, (1 / large) ** 2) / large
    )
    # The way down from (x + 10)! pairs the factors (x + k) and (x + 11 - k). Unlike the hosts'
    # lgamma, this has second derivatives that are right to the last digit.
    small = xp.where(is_small & (x > 0), x, 1)
    lifted = small + _STIRLING_FROM
    square = small * (lifted + 1)
    factors = math.prod(square + k * (_STIRLING_FROM + 1 - k) for k in range(1, 6))
    descent = small * (xp.log(lifted) - xp.log(small)) - xp.log(factors / lifted**_STIRLING_FROM)
    return xp.where(is_small, xp.where(x > 0, series + (descent - _STIRLING_FROM), 0), series)


def deviance(be: Backend, x: Array, excess: Array, log_mean: Array) -> Array:
    """x log(x / mean) - excess, given `excess = x - mean` and the log of the mean."""
    xp = be.xp
    total = 2 * x - excess
    is_near = xp.abs(excess) < _DEVIANCE_WITHIN * total
    ratio = xp.where(is_near, excess, 0) / xp.where(is_near, total, 1)
    near = excess * ratio + 2 * x * ratio**3 * _polynomial(_DEVIANCE_SERIES, ratio**2)
    positive = x > 0
    log_ratio = xp.where(positive, xp.log(xp.where(positive, x, 1)) - log_mean, 0)
    return xp.where(is_near, near, x * log_ratio - excess)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The polynomial with these coefficients, from the constant upwards."""
    value = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        value = (value + coefficient) * x
    return value + coefficients[0]
