"""The core's `RejectionBackend` protocol in JAX."""

import functools
import inspect
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import jax
from jax.tree_util import Partial

from exactdraw.backend import Array, Key, Shape
from exactdraw.rejection.trials import ROWS_AT_ONCE
from exactdraw_numpyro.backend import JAX as JAX_BASICS
from exactdraw_numpyro.backend import JaxBackend
from exactdraw_numpyro.staging import stage


class JaxRejectionBackend(JaxBackend):
    """See `exactdraw.rejection.backend.RejectionBackend` for what each method means."""

    @staticmethod
    @functools.cache
    def compile(fn: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(fn, static_argnums=0, static_argnames=inspect.getfullargspec(fn).kwonlyargs)

    overwrite = staticmethod(jax.jit(JAX_BASICS.put, donate_argnums=0))

    def stage(self, fn: Callable[[Any], Array], example: Any) -> Callable[[Any], Array]:
        return jax.lax.stop_gradient(stage(fn, example))

    def stage_rows(
        self, fn: Callable[[Array], Array], point: Array, *, broadcasts: bool
    ) -> Callable[[Array], Array]:
        return Partial(_map_rows, self.stage(fn, point))

    def sample(self, distribution: Any, key: Key, shape: Shape) -> Array:
        return distribution.sample(key, shape)

    def flow_weights(self, like: Array) -> Array:
        return _flows().initial_weights(like)

    def flow_to_base(self, weights: Array, points: Array) -> tuple[Array, Array]:
        return _flows().to_base(weights, points)

    def flow_from_base(self, weights: Array, images: Array) -> Array:
        return _flows().from_base(weights, images)


def _map_rows(fn: Callable[[Array], Array], points: Array) -> Array:
    return jax.lax.map(fn, points, batch_size=ROWS_AT_ONCE)


def _flows() -> ModuleType:
    return import_module("exactdraw_numpyro.flows")


JAX = JaxRejectionBackend()
