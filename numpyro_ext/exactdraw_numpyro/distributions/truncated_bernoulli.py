"""Independent coins, given bounds on how many are on."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import (
    BernoulliLogits,
    BernoulliProbs,
    ExpandedDistribution,
    Independent,
    kl_divergence,
)
from numpyro.handlers import block
from numpyro.primitives import _PYRO_STACK

from exactdraw.backend import Key, Shape
from exactdraw.counts import arguments, density, information, inverse, moments, sampling, support
from exactdraw.counts.law import Law
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.constraints import BinaryCount
from exactdraw_numpyro.distributions._coins import CoinDistribution, compiled, with_traced_bounds


class TruncatedBernoulli(CoinDistribution):
    """m independent coins, given that their count of ones lies within bounds.

    `P(x) = prod_i p_i^x_i (1 - p_i)^(1 - x_i) / Z` where `at_least <= sum(x) <= at_most`, and 0
    elsewhere. The last axis is the event. With `exactly`, this is the conditional Bernoulli,
    conditional Poisson or maximum-entropy design.

    Args:
        probs: The coins' probabilities, of shape `(..., m)`. They may be 0 or 1.
        logits: Their log odds, in place of `probs`. They may be infinite.
        at_least: The fewest ones: an int, or an array that broadcasts with the batch shape and
            may be traced.
        at_most: The most ones, likewise.
        exactly: Both bounds at once.
        active: A boolean mask. An inactive coin is always 0, whatever its parameter is.
        validate_args: Whether to check concrete parameters. A bad row that is unchecked or traced
            gives NaN, or -1 in a draw.

    Example:
        >>> import jax
        >>> import exactdraw_numpyro as ed
        >>> pair = ed.TruncatedBernoulli([0.1, 0.5, 0.9], exactly=2)
        >>> int(pair.sample(jax.random.key(0)).sum())
        2
    """

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        *,
        at_least: Any = None,
        at_most: Any = None,
        exactly: Any = None,
        active: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        # Constants stay concrete inside a trace, so that they can be checked.
        with jax.ensure_compile_time_eval():
            coins = arguments.make_coins(JAX, probs, logits, active)
            law = arguments.make_law(JAX, coins, at_least, at_most, exactly)
        super().__init__(law, (coins.size,), validate_args)

    @classmethod
    def from_mean(cls, mean: Any, **bounds: Any) -> Self:
        """The law of greatest entropy that has these inclusion probabilities.

        Args:
            mean: The inclusion probabilities, which may be 0 or 1. Their sum must lie within the
                bounds.
            bounds: `at_least`, `at_most` or `exactly`.
        """
        with jax.ensure_compile_time_eval():
            d = cls(arguments.coin_array(JAX, "mean", mean), **bounds, validate_args=False)
        inverse.check_mean(JAX, d._law)
        d._law = replace(d._law, coins=d._compute(inverse.fitted_coins))
        d._validate_args = cls._validate_args
        return d

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Enumeration passes over this site, so infer_discrete would return a draw from the prior.
        keyless = kwargs.get("rng_key") is None
        for outer, handler in pairwise([None, *_PYRO_STACK]):
            if type(handler).__name__ == "enum" and (keyless or isinstance(outer, block)):
                self.enumerate_support()
        return super().__call__(*args, **kwargs)

    @property
    def support(self) -> BinaryCount:
        """A `constraints.binary_count` with the bounds and the mask."""
        return BinaryCount(self._law.at_least, self._law.at_most, self._law.coins.active)

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws, as integers."""
        shape, draw = (
            (*sample_shape, *self.batch_shape),
            compiled(sampling.sample, "shape", "dtype"),
        )
        return draw(key, self._law, shape=shape, dtype=jnp.result_type(int))

    def sample_indices(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws as the ascending positions of the ones, padded with -1 to the upper bound.

        No array of draws x m is built. The upper bound must be given and not traced.
        """
        shape, width = (*sample_shape, *self.batch_shape), sampling.index_width(JAX, self._law)
        draw = compiled(sampling.sample_indices, "shape", "width")
        return draw(key, with_traced_bounds(self._law), shape=shape, width=width)

    def sample_straight_through(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws as floats that carry the gradient of `mean`: a biased gradient estimator."""
        draw = compiled(sampling.sample_straight_through, "shape")
        return draw(key, self._law, shape=(*sample_shape, *self.batch_shape))

    def log_prob(self, value: Any) -> Array:
        """log P(value) for booleans, integers or floats, and -inf outside the support."""
        value = support.outcome(JAX, value, self._law, self.batch_shape)
        self._warn_outside_support(value)
        return self._per_row(self._compute(density.log_prob, value))

    @property
    def log_normalizer(self) -> Array:
        """log Z: the log probability that the independent coins meet the bounds."""
        return self._per_row(self._compute(density.log_normalizer))

    @property
    def mean(self) -> Array:
        """The inclusion probabilities."""
        return self._per_coin(self._compute(moments.mean))

    @property
    def variance(self) -> Array:
        """`mean * (1 - mean)`."""
        return self._per_coin(self._compute(moments.variance))

    @property
    def mode(self) -> Array:
        """A likeliest outcome. Of equal coins, the earlier ones are on."""
        return self._per_coin(self._compute(moments.mode, dtype=jnp.result_type(int)))

    def entropy(self) -> Array:
        """`-E[log P(x)]`."""
        return self._per_row(self._compute(information.entropy))

    def pairwise_mean(self) -> Array:
        """The joint inclusion probabilities `E[x_i x_j]`, of shape `(..., m, m)`."""
        moments.check_pairwise(self.shape())
        return self._per_row(self._compute(moments.pairwise_mean), self.event_shape * 2)

    def enumerate_support(self, expand: bool = True) -> Array:
        raise NotImplementedError(
            "NumPyro cannot enumerate a TruncatedBernoulli site, whose outcomes are vectors. "
            "Sample it with AutoGibbs or SubsetGibbs."
        )


class NonZeroBernoulli(TruncatedBernoulli):
    """m independent coins, given that at least one is on: `TruncatedBernoulli(at_least=1)`.

    `P(x) = prod_i p_i^x_i (1 - p_i)^(1 - x_i) / (1 - prod_i (1 - p_i))` unless x is all zeros.
    A draw costs the same however rare the coins are.

    Args:
        probs: The coins' probabilities, of shape `(..., m)`.
        logits: Their log odds, in place of `probs`.
        active: A boolean mask. An inactive coin is always 0, whatever its parameter is.
        validate_args: Whether to check concrete parameters.

    Example:
        >>> import exactdraw_numpyro as ed
        >>> [round(p, 3) for p in ed.NonZeroBernoulli([1e-8, 2e-8]).mean.tolist()]
        [0.333, 0.667]
    """

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        *,
        active: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, at_least=1, active=active, validate_args=validate_args)


def _law_of(d: TruncatedBernoulli | Independent) -> Law:
    if isinstance(d, TruncatedBernoulli):
        return with_traced_bounds(d._law)
    base = d.base_dist.base_dist if isinstance(d.base_dist, ExpandedDistribution) else d.base_dist
    if not isinstance(base, BernoulliProbs | BernoulliLogits) or d.event_dim != 1:
        raise NotImplementedError(information.NO_FORMULA)
    name = "probs" if isinstance(base, BernoulliProbs) else "logits"
    return _law_of(TruncatedBernoulli(**{name: jnp.broadcast_to(getattr(base, name), d.shape())}))


@kl_divergence.register(TruncatedBernoulli, TruncatedBernoulli)
@kl_divergence.register(TruncatedBernoulli, Independent)
@kl_divergence.register(Independent, TruncatedBernoulli)
def _(p: TruncatedBernoulli | Independent, q: TruncatedBernoulli | Independent) -> Array:
    divergence = compiled(information.kl_divergence)(_law_of(p), _law_of(q))
    return jnp.broadcast_to(divergence, jnp.broadcast_shapes(p.batch_shape, q.batch_shape))
