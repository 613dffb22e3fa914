"""The count of independent coins."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints

from exactdraw.arrays import broadcast_with
from exactdraw.backend import Key, Shape
from exactdraw.counts import arguments, poisson_binomial
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.distributions._coins import CoinDistribution, compiled


class PoissonBinomial(CoinDistribution):
    """The number of ones among m independent coins.

    `P(S = k)` is the sum of `prod_i p_i^x_i (1 - p_i)^(1 - x_i)` over all x with k ones. It and
    both tails cost O(m), and their logs are right however small they are.

    Args:
        probs: The coins' probabilities, of shape `(..., m)`. They may be 0 or 1.
        logits: Their log odds, in place of `probs`. They may be infinite.
        active: A boolean mask. An inactive coin is never counted, whatever its parameter is.
        validate_args: Whether to check concrete parameters.

    Example:
        >>> import exactdraw_numpyro as ed
        >>> round(float(ed.PoissonBinomial([0.01] * 20).log_survival(17)), 1)
        -77.7
    """

    has_enumerate_support = True

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        *,
        active: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        with jax.ensure_compile_time_eval():
            coins = arguments.make_coins(JAX, probs, logits, active)
            law = arguments.make_law(JAX, coins)
        super().__init__(law, (), validate_args)

    @classmethod
    def infer_shapes(
        cls, probs: Any = None, logits: Any = None, **shapes: Any
    ) -> tuple[Shape, Shape]:
        """The batch and event shapes, from the shapes of the arguments."""
        return arguments.infer_shapes(probs=probs, logits=logits, **shapes)[0], ()

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        """The integers from 0 to m."""
        return constraints.integer_interval(0, self._law.coins.size)

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws, as integers."""
        draw = compiled(poisson_binomial.sample, "shape", "dtype")
        shape = (*sample_shape, *self.batch_shape)
        return draw(key, self._law, shape=shape, dtype=jnp.result_type(int))

    def log_prob(self, value: Any) -> Array:
        """log P(S = value)."""
        with jax.ensure_compile_time_eval():
            value = poisson_binomial.argument(JAX, value, self.batch_shape)
            self._warn_outside_support(value)
        return self._at(poisson_binomial.log_prob, value)

    def cdf(self, value: Any) -> Array:
        """P(S <= value)."""
        return self._at(poisson_binomial.cdf, value)

    def log_cdf(self, value: Any) -> Array:
        """log P(S <= value)."""
        return self._at(poisson_binomial.log_cdf, value)

    def log_survival(self, value: Any) -> Array:
        """log P(S > value)."""
        return self._at(poisson_binomial.log_survival, value)

    def icdf(self, q: Any) -> Array:
        """The smallest possible count whose `cdf` is at least `q`, as a float."""
        q = poisson_binomial.quantiles(JAX, q, self._law, self.batch_shape)
        return broadcast_with(JAX, self._compute(poisson_binomial.icdf, q), self.batch_shape)

    @property
    def mean(self) -> Array:
        """`sum_i p_i`."""
        return self._per_row(self._compute(poisson_binomial.mean))

    @property
    def variance(self) -> Array:
        """`sum_i p_i (1 - p_i)`."""
        return self._per_row(self._compute(poisson_binomial.variance))

    @property
    def mode(self) -> Array:
        """A likeliest count."""
        return self._per_row(self._compute(poisson_binomial.mode, dtype=jnp.result_type(int)))

    def entropy(self) -> Array:
        """`-E[log P(S)]`."""
        return self._per_row(self._compute(poisson_binomial.entropy))

    def enumerate_support(self, expand: bool = True) -> Array:
        """The counts from 0 to m, along a new first axis."""
        counts = poisson_binomial.outcomes(JAX, self._law, self.batch_shape)
        return self._per_row(counts) if expand else counts

    def _at(self, fn: Callable[..., Array], value: Any) -> Array:
        value = poisson_binomial.argument(JAX, value, self.batch_shape)
        return self._per_row(self._compute(fn, value))
