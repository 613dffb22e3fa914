"""What the truncated counts share: reading the base, the pytree, and the support of a sum."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.distributions.util import array_equiv

from exactdraw.backend import Shape
from exactdraw.counts.arguments import expanded_shape
from exactdraw.sums import arguments, support
from exactdraw.sums.law import Law
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.distributions._coins import compiled

_BASES: dict[type, tuple[str, ...]] = {
    dist.BinomialProbs: ("Binomial", "probs", "total_count"),
    dist.BinomialLogits: ("Binomial", "logits", "total_count"),
    dist.Poisson: ("Poisson", "rate"),
    dist.NegativeBinomialProbs: ("NegativeBinomial", "probs", "total_count"),
    dist.NegativeBinomialLogits: ("NegativeBinomial", "logits", "total_count"),
    dist.NegativeBinomial2: ("GammaPoisson", "rate", "concentration"),
    dist.GammaPoisson: ("GammaPoisson", "rate", "concentration"),
    dist.GeometricProbs: ("Geometric", "probs"),
    dist.GeometricLogits: ("Geometric", "logits"),
    dist.CategoricalProbs: ("Categorical", "probs"),
    dist.CategoricalLogits: ("Categorical", "logits"),
    dist.OrderedLogistic: ("Categorical", "probs"),
}
"""The kind and the parameters of each class. A subclass may be another law, so it is not read."""


def read_base(base: Any) -> arguments.Base:
    """The kind, parameters and batch shape of one of NumPyro's laws of a count."""
    inner = base.base_dist if type(base) is dist.ExpandedDistribution else base
    if type(inner) not in _BASES:
        arguments.refuse_base(inner)
    kind, *names = _BASES[type(inner)]
    return arguments.Base(kind, {name: getattr(inner, name) for name in names}, base.batch_shape)


def _flatten(law: Law) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    bounds = law.at_least, law.at_most
    arrays = tuple(None if type(bound) in (int, float) else bound for bound in bounds)
    numbers = tuple(bound if type(bound) in (int, float) else None for bound in bounds)
    flags = law.exact, law.zero_truncated, law.is_short
    return (law.parameters, arrays, law.active), (law.kind, numbers, *flags)


def _unflatten(static: tuple[Any, ...], children: tuple[Any, ...]) -> Law:
    kind, numbers, *flags = static
    parameters, arrays, active = children
    low, high = (array if n is None else n for n, array in zip(numbers, arrays, strict=True))
    return Law(kind, parameters, low, high, active, *flags)


jax.tree_util.register_pytree_node(Law, _flatten, _unflatten)


class CountDistribution(Distribution):
    """A base and bounds, as a `Law`. Expanding it copies no array."""

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    pytree_data_fields = ("base", "_law")
    has_rsample = False

    def __init__(
        self, base: Distribution, law: Law, shapes: tuple[Shape, Shape], validate_args: bool | None
    ) -> None:
        self.base = base
        self._law = law
        super().__init__(*shapes, validate_args=validate_args)

    def validate_args(self, strict: bool = True) -> None:
        if strict and not all(map(JAX.is_concrete, jax.tree.leaves(self._law))):
            raise RuntimeError("Cannot validate arguments inside jitted code.")
        arguments.check_values(JAX, self._law)

    @classmethod
    def infer_shapes(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"The shapes of {cls.__name__} follow from its base, not arrays.")

    def expand(self, batch_shape: Sequence[int]) -> Self:
        new = copy.copy(self)
        new._batch_shape = expanded_shape(self.batch_shape, tuple(batch_shape))
        new._law = self._law.with_batch_rank(JAX, len(new._batch_shape))
        return new

    def _outcome(self, value: Any) -> Array:
        value = arguments.outcome(JAX, value, self.batch_shape, self.event_shape)
        if self._validate_args and JAX.is_concrete(value):
            self._validate_sample(value)
        return value

    def _traced_law(self) -> Law:
        """The law with arrays for bounds, so that one compilation serves all their values."""
        law = self._law
        low, high = (jnp.asarray(bound, law.like.dtype) for bound in (law.at_least, law.at_most))
        return replace(law, at_least=low, at_most=high)

    def _compute(
        self, fn: Callable[..., Any], *args: Any, event_shape: Shape = (), **static: Any
    ) -> Array:
        result = compiled(fn, *static)(self._traced_law(), *args, **static)
        shape = jnp.broadcast_shapes(result.shape, self.batch_shape + event_shape)
        return jnp.broadcast_to(result, shape)


@promote_batch_shape.register
def _(d: CountDistribution) -> CountDistribution:
    new = copy.copy(d)
    new.base = promote_batch_shape(d.base)
    new._batch_shape = jnp.broadcast_shapes(d.batch_shape, d._law.batch_shape)
    return new


class BoundedSum(support.SumSupport, constraints.Constraint):
    """The support of `TruncatedSum`."""

    _FIELDS = ("at_least", "at_most", "upper_bound", "active")

    def __call__(self, x: Any) -> Array:
        return self.contains(JAX, x)

    def feasible_like(self, prototype: Array) -> Array:
        prototype = jnp.asarray(prototype)
        return support.member_like(JAX, prototype, self.at_least, self.upper_bound, self.active)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return tuple(getattr(self, name) for name in self._FIELDS), (self._FIELDS, {})

    def eq(self, other: object, static: bool = False) -> Any:
        if not isinstance(other, BoundedSum) or (self.active is None) != (other.active is None):
            return False
        same = True
        for ours, theirs in zip(jax.tree.leaves(self), jax.tree.leaves(other), strict=True):
            same = same & array_equiv(ours, theirs, static=static)
        return same
