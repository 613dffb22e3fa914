"""A batch of log densities on intervals, and how the core evaluates it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.loops import draw_in_chunks

NEGLIGIBLE = 40.0
"""How far a log density falls from its mode before the mass beyond is below any rounding."""


class Target(NamedTuple):
    """The arrays share one shape. The algorithms take it flattened, and call its elements lanes."""

    log_density: Callable[..., Array]
    params: tuple[Array, ...]
    low: Array
    high: Array

    def map(self, fn: Callable[[Array], Array]) -> "Target":
        return Target(self.log_density, tuple(map(fn, self.params)), fn(self.low), fn(self.high))


class Tangent(NamedTuple):
    """Points, values and slopes, stacked so that one operation moves all three."""

    parts: Array

    @property
    def x(self) -> Array:
        return self.parts[0]

    @property
    def value(self) -> Array:
        return self.parts[1]

    @property
    def slope(self) -> Array:
        return self.parts[2]

    def rows(self, index: Any) -> "Tangent":
        return Tangent(self.parts[:, index])

    def neighbours(self) -> tuple["Tangent", "Tangent"]:
        return self.rows(slice(None, -1)), self.rows(slice(1, None))

    def at(self, x: Array) -> Array:
        return self.value + self.slope * (x - self.x)


def make(be: Backend, log_density: Any, params: Sequence[Any], low: Any, high: Any) -> Target:
    """Check a user's arguments, and bring them to one shape and one float dtype."""
    if not callable(log_density):
        raise ValueError(f"log_density must be a function of x, but got {log_density!r}.")
    xp, given = be.xp, (*params, low, high)
    arrays = [None if type(x) in (int, float) else be.asarray(x) for x in given]
    floats = [x for x in arrays if x is not None and xp.isdtype(x.dtype, "real floating")]
    default = be.as_float(0.0)
    dtype = xp.result_type(xp.float32, *(x.dtype for x in floats or [default]))
    like = be.asarray(0.0, next((x for x in arrays if x is not None), default), dtype)
    # Integer arrays stay integers, so that log_density can index with them.
    params = [
        array if array is not None and xp.isdtype(array.dtype, "integral") else be.asarray(x, like)
        for x, array in zip(params, arrays, strict=False)
    ]
    inputs = *params, be.asarray(low, like), be.asarray(high, like)
    shapes = [tuple(x.shape) for x in inputs]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"params, low and high must broadcast, but have shapes {shapes}. "
            "Close over data that is not a batch axis."
        ) from None
    _check_bounds(be, low, high)
    *params, low, high = (xp.broadcast_to(x, shape) for x in inputs)
    return Target(log_density, tuple(params), low, high)


def known(be: Backend, x: Any) -> Any:
    """An argument as a NumPy array, or None while the host traces it."""
    if isinstance(x, list | tuple):
        parts = [known(be, part) for part in x]
        return None if any(part is None for part in parts) else np.asarray(parts)
    if isinstance(x, int | float | np.ndarray | np.generic):
        return np.asarray(x)
    return be.to_numpy(be.asarray(x)) if be.is_concrete(x) else None


def _check_bounds(be: Backend, low: Any, high: Any) -> None:
    low, high = known(be, low), known(be, high)
    if low is not None and high is not None and not np.all(low < high):
        low, high = (x[~(low < high)][0] for x in np.broadcast_arrays(low, high))
        raise ValueError(f"low must be below high, but got low={low} and high={high}.")


def check_single(target: Target, num_samples: Any) -> None:
    """Check the arguments of a sampler that takes one target."""
    if target.low.ndim:
        raise ValueError(
            f"low and high must be scalars, but have shape {tuple(target.low.shape)}. "
            "Use LogConcave for a batch of targets."
        )
    if not isinstance(num_samples, int | np.integer) or not 0 <= num_samples <= 2**30:
        raise ValueError(
            f"num_samples must be a Python integer from 0 to 2**30, but got {num_samples!r}."
        )


def not_elementwise(shape: Shape) -> ValueError:
    return ValueError(
        f"log_density must give one number for one x, but gave shape {tuple(shape)}. Sum over "
        "any data, and pass arrays that index a batch as params of LogConcave."
    )


def flatten(be: Backend, target: Target) -> Target:
    return target.map(lambda x: be.xp.reshape(x, (-1,)))


def evaluate(be: Backend, target: Target, x: Array) -> Array:
    """The log density as a constant, with -inf wherever it is not finite."""
    value = be.stop_gradient(target.log_density(x, *target.params))
    return be.xp.where(value < math.inf, value, -math.inf)


def evaluate_smoothly(be: Backend, target: Target, x: Array, safe: Array) -> Array:
    """`evaluate` with gradients, which points outside the support, moved to `safe`, leave clean."""
    xp, fixed = be.xp, be.stop_gradient(x)
    inside = (fixed >= target.low) & (fixed <= target.high)
    inside &= be.without_gradients(evaluate, target, xp.where(inside, fixed, safe)) > -math.inf
    return xp.where(inside, target.log_density(xp.where(inside, x, safe), *target.params), -xp.inf)


def tangent(be: Backend, target: Target, x: Array, towards: Array) -> Tangent:
    """The tangent at `x`. Outside the support it is a wall: an infinite slope `towards` a point."""
    value, slope = be.value_and_slope(lambda x: target.log_density(x, *target.params), x)
    inside = be.xp.abs(value) < math.inf
    wall = (towards - x) * math.inf
    return line(be, x, be.xp.where(inside, value, -math.inf), be.xp.where(inside, slope, wall))


def interior(be: Backend, target: Target) -> tuple[Array, Array]:
    """Finite points just inside the bounds. The target is evaluated only between them."""
    xp = be.xp
    info, far = xp.finfo(target.low.dtype), horizon(be, target.low)
    low, high = xp.clip(target.low, -far, far), xp.clip(target.high, -far, far)
    eps, tiny = float(info.eps), 4 * float(info.smallest_normal)
    return low + (eps * xp.abs(low) + tiny), high - (eps * xp.abs(high) + tiny)


def horizon(be: Backend, like: Array) -> float:
    """What stands for an infinite bound in a search. It leaves room to add and to invert."""
    return float(be.xp.finfo(like.dtype).max) / 256


def epsilon(be: Backend, like: Array) -> float:
    return float(be.xp.finfo(like.dtype).eps)


def line(be: Backend, x: Array, value: Array, slope: Array) -> Tangent:
    return Tangent(be.xp.stack([x, value, slope]))


def choose(be: Backend, test: Array, yes: Tangent, no: Tangent) -> Tangent:
    return Tangent(be.xp.where(test, yes.parts, no.parts))


def stack(be: Backend, *tangents: Tangent) -> Tangent:
    return Tangent(be.xp.stack([tangent.parts for tangent in tangents], axis=1))


def column(be: Backend, numbers: Any, like: Array) -> Array:
    """`numbers` along a new axis in front of those of `like`."""
    return be.asarray(np.reshape(numbers, (-1,) + (1,) * like.ndim), like)


def by_lanes(
    be: Backend, key: Key, fn: Callable[..., Any], size: int, target: Target, *arrays: Array
) -> Any:
    """`fn(key, target, *arrays)` for `size` lanes at a time. Lanes are on every last axis."""
    count = len(target.params)

    def chunk(key: Key, low: Array, high: Array, *rest: Array) -> tuple[Array, ...]:
        return tuple(fn(key, Target(target.log_density, rest[:count], low, high), *rest[count:]))

    parts = (target.low, target.high, *target.params, *arrays)
    return draw_in_chunks(be, key, chunk, parts, size, axis=-1)
