"""A distribution defined by a concave log density alone."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.distributions.util import validate_sample

from exactdraw.backend import Key, Shape
from exactdraw.envelope import arguments, batched, members, support
from exactdraw.envelope.batched import Member
from exactdraw.envelope.target import Target
from exactdraw_numpyro import compiling
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.distributions.bounds import Bounds
from exactdraw_numpyro.implicit import reparametrize
from exactdraw_numpyro.log_density import make_target, unstack


class LogConcave(Distribution):
    """The law with density `exp(log_density(x, *params)) / Z` on [low, high].

    Draws are exact, by rejection from a hull of tangents, and carry implicit gradients. Z and the
    other members come from adaptive quadrature, and are differentiable in `params`, in the bounds
    and in what `log_density` closes over. No starting point, derivative or scale is needed.

    A member that finds the target not concave, not integrable or beyond the dtype's precision
    raises `ValueError`. Under `jit` it gives NaN in that batch element alone.

    Args:
        log_density: A function of one number, concave in it and known up to a constant. It may be
            NaN or -inf outside the support. It closes over any data that is not a batch axis.
        params: Further arguments of `log_density`. They broadcast with the bounds to the batch
            shape.
        low: The lower bound of the support.
        high: The upper bound of the support.
        validate_args: Whether `log_prob` warns of values outside the bounds.

    >>> import jax.numpy as jnp
    >>> from exactdraw_numpyro import LogConcave
    >>> gamma = LogConcave(lambda x, shape: (shape - 1) * jnp.log(x) - x, 3.0, low=0.0)
    >>> print(f"{gamma.mean:.3f}")
    3.000
    """

    has_rsample = True
    pytree_data_fields = ("_stored",)
    pytree_aux_fields = ("_support_kind", "_stored_ndim")

    def __init__(
        self,
        log_density: Callable[..., Array],
        *params: Any,
        low: Any = -math.inf,
        high: Any = math.inf,
        validate_args: bool | None = None,
    ) -> None:
        self._stored = make_target(log_density, params, low, high)
        self._stored_ndim = self._stored.low.ndim
        self._support_kind = support.kind(JAX, low, high)
        super().__init__(self._stored.low.shape, validate_args=validate_args)

    @classmethod
    def infer_shapes(cls, *params: Shape, **named: Shape) -> tuple[Shape, Shape]:
        """The batch and event shapes for arguments of these shapes. A function has shape ()."""
        return arguments.batch_shape(*params, *named.values()), ()

    @property
    def low(self) -> Array:
        return self._stored.low

    @property
    def high(self) -> Array:
        return self._stored.high

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return support.constraint(self._support_kind, constraints, Bounds, self.low, self.high)

    def expand(self, batch_shape: Sequence[int]) -> "LogConcave":
        new = copy.copy(self)
        new._batch_shape = arguments.expanded_shape(self.batch_shape, batch_shape)
        # With as many axes as the batch, the leaves still line up with it once `scan` stacks them.
        padding = len(new._batch_shape) - self.low.ndim
        new._stored = self._stored.map(lambda x: x.reshape((1,) * padding + x.shape))
        new._stored_ndim = self._stored_ndim + padding
        return new

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:
        target = self._target
        shape = (*sample_shape, *self._shape)
        outcome = compiling.call(batched.sample, jax.lax.stop_gradient(target), key, shape=shape)
        return reparametrize(target, batched.checked(JAX, outcome))

    def log_prob(self, value: Array) -> Array:
        # NumPyro would check NumPy data in NumPy, which cannot see a bound that is traced.
        return self._validated_log_prob(arguments.as_values(JAX, value, self.low))

    def cdf(self, value: Array) -> Array:
        return self._at(members.cdf, value)

    def icdf(self, q: Array) -> Array:
        arguments.check_probabilities(JAX, q)
        return self._at(members.icdf, q)

    @property
    def log_normalizer(self) -> Array:
        """log Z, the log of the integral of exp(log_density)."""
        return self._summary(members.log_normalizer)

    @property
    def mean(self) -> Array:
        return self._summary(members.mean)

    @property
    def variance(self) -> Array:
        return self._summary(members.variance)

    @property
    def mode(self) -> Array:
        return self._summary(members.mode)

    def entropy(self) -> Array:
        return self._summary(members.entropy)

    @property
    def _target(self) -> Target:
        return unstack(self._stored, self._stored_ndim)

    @property
    def _shape(self) -> Shape:
        """The batch shape, with any axes that `scan` or `vmap` have added to the leaves."""
        return jnp.broadcast_shapes(self.batch_shape, self.low.shape)

    @validate_sample
    def _validated_log_prob(self, value: Array) -> Array:
        return self._at(members.log_prob, value)

    def _at(self, member: Member, value: Any) -> Array:
        value = arguments.as_values(JAX, value, self.low)
        outcome = compiling.call(batched.at, self._target, value, member=member, shape=self._shape)
        return batched.checked(JAX, outcome)

    def _summary(self, member: Member) -> Array:
        outcome = compiling.call(batched.summary, self._target, member=member, shape=self._shape)
        return batched.checked(JAX, outcome)


@promote_batch_shape.register
def _promote_batch_shape(distribution: LogConcave) -> LogConcave:
    return distribution.expand(distribution._shape)
