"""What the distributions of coins share: their pytree, their batch shape and compiled calls."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from exactdraw.backend import Shape
from exactdraw.counts import arguments
from exactdraw.counts.law import Law, as_result, logits_of, probs_of, with_batch_rank
from exactdraw_numpyro.backend import JAX


def _flatten(law: Law) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The arrays of a law, and the rest of it, in which bounds that are ints stay static."""
    bounds = law.at_least, law.at_most
    arrays = tuple(None if type(bound) is int else bound for bound in bounds)
    ints = tuple(bound if type(bound) is int else None for bound in bounds)
    static = law.exact, law.non_zero, law.capped, law.groups, law.half_dtype
    return (law.coins, arrays), (ints, static)


def _unflatten(aux_data: tuple[Any, ...], children: tuple[Any, ...]) -> Law:
    ints, static = aux_data
    coins, arrays = children
    low, high = (array if i is None else i for i, array in zip(ints, arrays, strict=True))
    return Law(coins, low, high, *static)


jax.tree_util.register_pytree_node(Law, _flatten, _unflatten)


@cache
def compiled(fn: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """A core function under `jit`, with the backend filled in and these arguments static."""
    return jax.jit(partial(fn, JAX), static_argnames=static)


def with_traced_bounds(law: Law) -> Law:
    """The law with arrays for bounds, so that one compilation serves all their values."""

    def traced(bound: Any) -> Any:
        return np.int32(bound) if isinstance(bound, int) else bound

    return replace(law, at_least=traced(law.at_least), at_most=traced(law.at_most))


class CoinDistribution(Distribution):
    """A distribution whose parameters are a `Law`. Expanding it copies no array."""

    arg_constraints = {  # noqa: RUF012
        "probs": constraints.independent(constraints.unit_interval, 1),
        "logits": constraints.independent(constraints.interval(-np.inf, np.inf), 1),
    }
    pytree_data_fields = ("_law",)

    def __init__(self, law: Law, event_shape: Shape, validate_args: bool | None) -> None:
        self._law = law
        super().__init__(law.batch_shape, event_shape, validate_args=validate_args)

    def validate_args(self, strict: bool = True) -> None:
        if strict and not all(map(JAX.is_concrete, jax.tree.leaves(self._law))):
            raise RuntimeError("Cannot validate arguments inside jitted code.")
        arguments.check_values(JAX, self._law)

    @property
    def probs(self) -> Array:
        """The probabilities of the independent coins."""
        return self._per_coin(probs_of(JAX, self._law.coins))

    @property
    def logits(self) -> Array:
        """The log odds of the independent coins."""
        return self._per_coin(logits_of(JAX, self._law.coins))

    def expand(self, batch_shape: Sequence[int]) -> Self:
        new = copy.copy(self)
        new._batch_shape = arguments.expanded_shape(self.batch_shape, tuple(batch_shape))
        new._law = with_batch_rank(JAX, self._law, len(new._batch_shape))
        return new

    def _warn_outside_support(self, value: Array) -> None:
        if self._validate_args and JAX.is_concrete(value):
            self._validate_sample(value)

    def _compute(self, fn: Callable[..., Any], *args: Any, **static: Any) -> Any:
        return compiled(fn, *static)(with_traced_bounds(self._law), *args, **static)

    def _per_row(self, x: Array, event_shape: Shape = ()) -> Array:
        return as_result(JAX, self._law, x, (*self.batch_shape, *event_shape))

    def _per_coin(self, x: Array) -> Array:
        return self._per_row(x, (self._law.coins.size,))


@promote_batch_shape.register
def _(d: CoinDistribution) -> CoinDistribution:
    new = copy.copy(d)
    new._batch_shape = jnp.broadcast_shapes(d.batch_shape, d._law.batch_shape)
    return new
