"""Counts given bounds on their sum, and single counts given bounds of their own."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from exactdraw.backend import Backend, Key, Shape
from exactdraw.sums import arguments, support, truncated_count, truncated_sum
from exactdraw.sums.law import Law
from exactdraw.sums.tables import Choices
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.distributions._coins import compiled
from exactdraw_numpyro.distributions._counts import BoundedSum, CountDistribution, read_base


class TruncatedSum(CountDistribution):
    """m independent counts, given that their sum lies within bounds.

    `P(x) = prod_i P_i(x_i) / Z` where `at_least <= sum(x) <= at_most`, and 0 elsewhere. Given their
    exact sum, Binomials follow Fisher's multivariate noncentral hypergeometric law, and
    Categoricals give the conditional likelihood of the partial credit model.

    Args:
        base: A Binomial, Poisson, negative binomial, GammaPoisson, Geometric or Categorical, which
            is read as the scores 0, 1, and so on. Its last batch axis becomes the event.
        at_least: The least sum: an int, or an array that broadcasts with the batch shape and may
            be traced.
        at_most: The greatest sum, likewise.
        exactly: Both bounds at once.
        active: A boolean mask. An inactive count is always 0, whatever its parameters are, and its
            value may be given as NaN.
        validate_args: Whether to check concrete parameters. A bad row that is unchecked or traced
            gives NaN, or -1 in a draw.

    Example:
        >>> import jax.numpy as jnp
        >>> import numpyro.distributions as dist
        >>> import exactdraw_numpyro as ed
        >>> urn = dist.Binomial(jnp.array([10, 20]), logits=jnp.log(jnp.array([3.0, 1.0])))
        >>> [round(x, 2) for x in ed.TruncatedSum(urn, exactly=12).mean.tolist()]
        [5.83, 6.17]
    """

    def __init__(
        self,
        base: Distribution,
        *,
        at_least: Any = None,
        at_most: Any = None,
        exactly: Any = None,
        active: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        # Constants stay concrete inside a trace, so that they can be checked.
        with jax.ensure_compile_time_eval():
            law, batch_shape = arguments.sum_law(
                JAX, read_base(base), at_least, at_most, exactly, active
            )
        super().__init__(base, law, (batch_shape, (law.size,)), validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> BoundedSum:
        """Has `at_least`, `at_most` and `active`, and each count's `lower_bound`, `upper_bound`."""
        law = self._law
        with jax.ensure_compile_time_eval():
            upper_bound = support.upper_bounds(JAX, law)
        return BoundedSum(law.at_least, law.at_most, upper_bound, law.active)

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws, as integers."""
        shape = (*sample_shape, *self.batch_shape)
        draw = compiled(_sample, "shape", "choices")
        choices = self._widths(draws=math.prod(shape))
        return draw(key, self._traced_law(), shape=shape, choices=choices).astype(int)

    def log_prob(self, value: Any) -> Array:
        """log P(value), and -inf outside the support."""
        return self._compute(truncated_sum.log_prob, self._outcome(value))

    @property
    def log_normalizer(self) -> Array:
        """log Z: the log probability that the sum of the independent counts meets the bounds."""
        return self._compute(truncated_sum.log_normalizer)

    @property
    def mean(self) -> Array:
        """The mean of each count."""
        return self._compute(truncated_sum.mean, event_shape=self.event_shape)

    @property
    def variance(self) -> Array:
        """The variance of each count."""
        choices = self._widths()
        return self._compute(truncated_sum.variance, event_shape=self.event_shape, choices=choices)

    def entropy(self) -> Array:
        """`-E[log P(x)]`."""
        return self._compute(truncated_sum.entropy, choices=self._widths())

    def _widths(self, draws: int = 0) -> Choices:
        def needed() -> Array:
            with jax.ensure_compile_time_eval():
                return compiled(truncated_sum.needed_widths)(self._traced_law())

        return arguments.table_widths(JAX, self._law, needed, draws)


class TruncatedCount(CountDistribution):
    """A count given that it lies within bounds, such as a zero-truncated Poisson.

    `P(x) = P_base(x) / Z` where `at_least <= x <= at_most`, and 0 elsewhere.

    Args:
        base: A Binomial, Poisson, negative binomial, GammaPoisson, Geometric or Categorical. Each
            element of its batch is truncated on its own.
        at_least: The least value: an int, or an array that broadcasts with the batch shape and may
            be traced.
        at_most: The greatest value, likewise.
        validate_args: Whether to check concrete parameters. A bad element that is unchecked or
            traced gives NaN, or -1 in a draw.

    Example:
        >>> import numpyro.distributions as dist
        >>> import exactdraw_numpyro as ed
        >>> round(float(ed.TruncatedCount(dist.Poisson(1.0), at_least=1).mean), 3)
        1.582
    """

    def __init__(
        self,
        base: Distribution,
        *,
        at_least: Any = None,
        at_most: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        with jax.ensure_compile_time_eval():
            law, batch_shape = arguments.count_law(JAX, read_base(base), at_least, at_most)
        super().__init__(base, law, (batch_shape, ()), validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        """NumPyro's `integer_interval`, or its `integer_greater_than` if there is no upper end."""
        with jax.ensure_compile_time_eval():
            upper_bound = support.upper_end(JAX, self._law)
        if upper_bound is None:
            return constraints.integer_greater_than(self._law.at_least)
        return constraints.integer_interval(self._law.at_least, upper_bound)

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws, as integers, at a cost that does not depend on the bounds."""
        draw = compiled(truncated_count.sample, "shape")
        return draw(key, self._traced_law(), shape=(*sample_shape, *self.batch_shape)).astype(int)

    def log_prob(self, value: Any) -> Array:
        """log P(value), and -inf outside the support."""
        return self._compute(truncated_count.log_prob, self._outcome(value))

    def cdf(self, value: Any) -> Array:
        """P(x <= value), for any real value."""
        value = arguments.outcome(JAX, value, self.batch_shape, ())
        return self._compute(truncated_count.cdf, value)

    @property
    def log_normalizer(self) -> Array:
        """log Z: the log probability that the base meets the bounds."""
        return self._compute(truncated_count.log_normalizer)

    @property
    def mean(self) -> Array:
        """The mean within the bounds."""
        return self._compute(truncated_count.mean)

    @property
    def variance(self) -> Array:
        """The variance within the bounds."""
        return self._compute(truncated_count.variance)

    def entropy(self) -> Array:
        """`-E[log P(x)]`."""
        return self._compute(truncated_count.entropy)


def _sample(be: Backend, key: Key, law: Law, *, shape: Shape, choices: Choices) -> Array:
    draw = partial(truncated_sum.sample, be, shape=shape, choices=choices)
    # Under a plain `vmap`, every lane would build its tables at all the widths.
    draw = jax.custom_batching.sequential_vmap(draw) if len(choices) > 1 else draw
    return jnp.asarray(draw(key, jax.lax.stop_gradient(law)))
