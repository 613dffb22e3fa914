"""The core's `RejectionBackend` protocol in JAX."""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.tree_util import Partial

from exactdraw.backend import Array, Key, Shape
from exactdraw.rejection.trials import ROWS_AT_ONCE
from exactdraw_numpyro.backend import JAX as JAX_BASICS
from exactdraw_numpyro.backend import JaxBackend


@dataclass(frozen=True)
class _Program:
    """A traced function that equals any other with the same code, as a key for `jit`."""

    code: tuple[Any, ...]
    jaxpr: Any = field(compare=False)

    def __call__(self, constants: list[Array], x: Any) -> Array:
        return jax.core.eval_jaxpr(self.jaxpr, constants, x)[0]


class JaxRejectionBackend(JaxBackend):
    """See `exactdraw.rejection.backend.RejectionBackend` for what each method means."""

    @staticmethod
    @functools.cache
    def compile(fn: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(fn, static_argnums=0, static_argnames=inspect.getfullargspec(fn).kwonlyargs)

    overwrite = staticmethod(jax.jit(JAX_BASICS.put, donate_argnums=0))

    def stage(self, fn: Callable[[Any], Array], example: Any) -> Callable[[Any], Array]:
        # Traced afresh, as JAX would otherwise remember the data that `fn` saw last time. Its
        # arrays become arguments, so neither a new lambda nor new data compiles anything again.
        traced = jax.make_jaxpr(lambda x: fn(x))(example)
        code = (str(traced.jaxpr), *_unprinted(traced.jaxpr))
        return Partial(_Program(code, traced.jaxpr), jax.lax.stop_gradient(traced.consts))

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


def _unprinted(jaxpr: Any) -> Iterator[Any]:
    """What the text of a jaxpr rounds or omits: its literals, and the arrays of jitted helpers."""
    for eqn in jaxpr.eqns:
        yield from (np.asarray(x.val).tobytes() for x in eqn.invars if isinstance(x, core.Literal))
        yield from map(id, getattr(eqn.params.get("jaxpr"), "consts", ()))
        for inner in core.jaxprs_in_params(eqn.params):
            yield from _unprinted(inner)


def _map_rows(fn: Callable[[Array], Array], points: Array) -> Array:
    return jax.lax.map(fn, points, batch_size=ROWS_AT_ONCE)


def _flows() -> ModuleType:
    return import_module("exactdraw_numpyro.flows")


JAX = JaxRejectionBackend()
