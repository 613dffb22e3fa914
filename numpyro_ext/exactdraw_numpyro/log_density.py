"""A user's log density of one point, as an elementwise function that is a pytree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from exactdraw.envelope import target as targets
from exactdraw.envelope.target import Target
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.staging import Staged, stage


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LogDensity:
    """An elementwise function of x and the parameters."""

    at_point: Staged
    stacked: bool = field(default=False, metadata={"static": True})
    """Whether the last parameter picks among constants that have an extra leading axis."""

    def __call__(self, x: Array, *params: Array) -> Array:
        return jnp.vectorize(self._at_point)(x, *params)

    def _at_point(self, *args: Array) -> Array:
        if not self.stacked:
            return self.at_point(*args)
        return jax.tree.map(lambda constant: constant[args[-1]], self.at_point)(*args[:-1])


def make_target(log_density: Any, params: Sequence[Any], low: Any, high: Any) -> Target:
    target = targets.make(JAX, log_density, params, low, high)
    dtypes = [x.dtype for x in (target.low, *target.params)]
    return target._replace(log_density=_trace(log_density, dtypes))


def unstack(target: Target, ndim: int) -> Target:
    """A target that had `ndim` axes before `scan` or `vmap` put more in front of all its leaves."""
    leading = target.low.shape[: target.low.ndim - ndim]
    if not leading:
        return target
    density: Any = target.log_density
    size = math.prod(leading)
    at_point = jax.tree.map(lambda x: x.reshape(size, *x.shape[len(leading) :]), density.at_point)
    index = jnp.broadcast_to(jnp.arange(size).reshape(leading + (1,) * ndim), target.low.shape)
    stacked = LogDensity(at_point, stacked=True)
    return target._replace(log_density=stacked, params=(*target.params, index))


def _trace(log_density: Callable[..., Array], dtypes: list[Any]) -> LogDensity:
    def at_point(x: Array, *params: Array) -> Array:
        value = jnp.asarray(log_density(x, *params), x.dtype)
        if value.size != 1:
            raise targets.not_elementwise(value.shape)
        return value.reshape(())

    return LogDensity(stage(at_point, *(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes)))
