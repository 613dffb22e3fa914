"""A batch of log densities on intervals, and how the core evaluates it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from exactdraw.backend import Array, Backend, Key
from exactdraw.loops import draw_in_chunks

NEGLIGIBLE = 40.0
"""How far a log density falls from its mode before the mass beyond is below any rounding."""


class LogDensity(Protocol):
    """A user's function of one number, applied to every element of an array."""

    def __call__(self, x: Array, *params: Array) -> Array:
        """The values at `x`, to whose shape `params` broadcast."""

    def differentiate(
        self, x: Array, *params: Array, step: Array | None = None
    ) -> tuple[Array, Array]:
        """The values and the slopes at `x`, as constants.

        Given a `step`, the slopes are multiplied by it, and the step is carried forward through
        each operation of the function where the host can do that.
        """

    def thresholds(self, x: Array, *params: Array) -> Array:
        """The quantities whose signs the function depends on at `x`, along a new last axis.

        They are the difference of the two sides of each comparison, and the argument of each
        logarithm, root and power. They keep their gradients.
        """


class Target(NamedTuple):
    """The laws proportional to exp(log_density(x, *params)). The arrays share one shape."""

    log_density: LogDensity
    params: tuple[Array, ...]
    low: Array
    high: Array

    def map(self, fn: Callable[[Array], Array]) -> "Target":
        """The target with `fn` applied to each of its arrays."""
        return Target(self.log_density, tuple(map(fn, self.params)), fn(self.low), fn(self.high))


def flatten(be: Backend, target: Target) -> Target:
    """The target with one axis of lanes."""
    return target.map(lambda x: be.xp.reshape(x, (-1,)))


def by_lanes(
    be: Backend, key: Key, fn: Callable[..., Any], size: int, target: Target, *arrays: Array
) -> Any:
    """`fn(key, target, *arrays)`, for `size` lanes at a time."""
    num_params = len(target.params)

    def on_chunk(key: Key, low: Array, high: Array, *rest: Array) -> tuple[Array, ...]:
        chunk = Target(target.log_density, rest[:num_params], low, high)
        return tuple(fn(key, chunk, *rest[num_params:]))

    parts = (target.low, target.high, *target.params, *arrays)
    return draw_in_chunks(be, key, on_chunk, parts, size, axis=-1)


def evaluate(be: Backend, target: Target, x: Array) -> Array:
    """The log density at `x` as a constant, with -inf wherever it is not finite."""
    value = be.stop_gradient(target.log_density(x, *target.params))
    return be.xp.where(value < math.inf, value, -math.inf)


def evaluate_smoothly(be: Backend, target: Target, x: Array, safe: Array) -> Array:
    """`evaluate` with gradients. Points outside the support move to `safe`, and so add no NaN."""
    xp = be.xp
    fixed = be.stop_gradient(x)
    in_bounds = (fixed >= target.low) & (fixed <= target.high)
    trial = be.without_gradients(evaluate, target, xp.where(in_bounds, fixed, safe))
    in_support = in_bounds & (trial > -math.inf)
    value = target.log_density(xp.where(in_support, x, safe), *target.params)
    return xp.where(in_support, value, -math.inf)


def interior(be: Backend, target: Target) -> tuple[Array, Array]:
    """Finite points just inside the bounds. The target is evaluated only between them."""
    xp = be.xp
    far = horizon(be, target.low)
    low = xp.clip(target.low, -far, far)
    high = xp.clip(target.high, -far, far)
    eps = epsilon(be, low)
    tiny = 4 * float(xp.finfo(low.dtype).smallest_normal)
    return low + (eps * xp.abs(low) + tiny), high - (eps * xp.abs(high) + tiny)


def horizon(be: Backend, like: Array) -> float:
    """What stands for an infinite bound in a search. It leaves room to add and to invert."""
    return float(be.xp.finfo(like.dtype).max) / 256


def epsilon(be: Backend, like: Array) -> float:
    """The relative spacing of numbers in the dtype of `like`."""
    return float(be.xp.finfo(like.dtype).eps)


def column(be: Backend, numbers: Any, like: Array) -> Array:
    """`numbers` along a new axis in front of those of `like`."""
    return be.asarray(np.reshape(numbers, (-1,) + (1,) * like.ndim), like)


def sides(be: Backend, like: Array) -> Array:
    """The outward directions, -1 and 1, for arrays with a left and a right row like `like`."""
    return column(be, [-1, 1], like)
