"""Independent coins, given bounds on how many are on."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import (
    BernoulliLogits,
    BernoulliProbs,
    ExpandedDistribution,
    Independent,
    constraints,
    kl_divergence,
)

from exactdraw.backend import Key, Shape
from exactdraw.counts import arguments, information, inverse, pairs, support
from exactdraw.counts import truncated_bernoulli as members
from exactdraw.counts.law import Law
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.constraints import BinaryCount
from exactdraw_numpyro.distributions._coins import CoinDistribution, compiled, with_traced_bounds
from exactdraw_numpyro.private import is_summing_out


class TruncatedBernoulli(CoinDistribution):
    """m independent coins, given that their count of ones lies within bounds.

    `P(x) = prod_i p_i^x_i (1 - p_i)^(1 - x_i) / Z` where `at_least <= sum(x) <= at_most`, and 0
    elsewhere. The last axis is the event. With `exactly`, this is the conditional Bernoulli,
    conditional Poisson or maximum-entropy design.

    Args:
        probs: The coins' probabilities, of shape `(..., m)`. They may be 0 or 1.
        logits: Their log odds, in place of `probs`. They may be infinite.
        at_least: The fewest ones: an int, or an array that broadcasts with the batch shape and
            may be traced. With `groups` it broadcasts with `(*batch, groups)`.
        at_most: The most ones, likewise.
        exactly: Both bounds at once.
        active: A boolean mask. An inactive coin is always 0, whatever its parameter is.
        groups: The group of each coin, as concrete integers from 0 in any order. The bounds then
            hold within each group.
        straight_through: Whether draws carry the gradient of `mean`, as a guide needs under
            `Trace_ELBO`. `sample` and `rsample` are then `sample_straight_through`.
        validate_args: Whether to check concrete parameters. A bad row that is unchecked or traced
            gives NaN, or -1 in a draw.

    Example:
        >>> import jax
        >>> import exactdraw_numpyro as ed
        >>> pair = ed.TruncatedBernoulli([0.1, 0.5, 0.9], exactly=2)
        >>> int(pair.sample(jax.random.key(0)).sum())
        2
    """

    pytree_aux_fields = ("straight_through",)

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        *,
        at_least: Any = None,
        at_most: Any = None,
        exactly: Any = None,
        active: Any = None,
        groups: Any = None,
        straight_through: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        # Constants stay concrete inside a trace, so that they can be checked.
        with jax.ensure_compile_time_eval():
            coins = arguments.make_coins(JAX, probs, logits, active)
            law = arguments.make_law(JAX, coins, at_least, at_most, exactly, groups)
        self.straight_through = bool(straight_through)
        super().__init__(law, (coins.size,), validate_args)

    @classmethod
    def from_mean(cls, mean: Any, **options: Any) -> Self:
        """The law of greatest entropy that has these inclusion probabilities.

        Args:
            mean: The inclusion probabilities, which may be 0 or 1. Their sum must lie within the
                bounds, in each group if there are groups.
            options: The bounds, and any other keyword of the class.
        """
        validate = options.pop("validate_args", None)
        with jax.ensure_compile_time_eval():
            d = cls(arguments.coin_array(JAX, "mean", mean), **options, validate_args=False)
        inverse.check_mean(JAX, d._law)
        d._law = replace(d._law, coins=d._compute(members.fitted_coins))
        d._validate_args = cls._validate_args if validate is None else validate
        return d

    @classmethod
    def infer_shapes(
        cls, probs: Any = None, logits: Any = None, **shapes: Any
    ) -> tuple[Shape, Shape]:
        """The batch and event shapes, from the shapes of the arguments."""
        return arguments.infer_shapes(probs=probs, logits=logits, **shapes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Enumeration passes over this site, so infer_discrete would return a draw from the prior.
        if is_summing_out(has_key=kwargs.get("rng_key") is not None):
            self.enumerate_support()
        return super().__call__(*args, **kwargs)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> BinaryCount:
        """A `constraints.binary_count` with the bounds, the mask and the groups."""
        law = self._law
        return BinaryCount(law.at_least, law.at_most, law.coins.active, law.groups)

    @property
    def has_rsample(self) -> bool:
        return self.straight_through

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws, as integers, or as floats if the law is `straight_through`."""
        if self.straight_through:
            return self.sample_straight_through(key, sample_shape)
        draw = compiled(members.sample, "shape", "dtype")
        shape = (*sample_shape, *self.batch_shape)
        return draw(key, self._law, shape=shape, dtype=jnp.result_type(int))

    def sample_indices(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws as the ascending positions of the ones, padded with -1 to the upper bound.

        No array of draws x m is built. The upper bound must be given and not traced. With groups,
        the result is as long as the sum of their upper bounds.
        """
        draw = compiled(members.sample_indices, "shape", "widths")
        shape = (*sample_shape, *self.batch_shape)
        widths = members.index_widths(JAX, self._law)
        return draw(key, with_traced_bounds(self._law), shape=shape, widths=widths)

    def sample_straight_through(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Exact draws as floats that carry the gradient of `mean`: a biased gradient estimator."""
        draw = compiled(members.sample_straight_through, "shape")
        return draw(key, self._law, shape=(*sample_shape, *self.batch_shape))

    def log_prob(self, value: Any) -> Array:
        """log P(value) for booleans, integers or floats, and -inf outside the support."""
        return self._per_row(self._compute(members.log_prob, self._outcome(value)))

    def log_prob_by_group(self, value: Any) -> Array:
        """The term of `log_prob` for each group, of shape `(..., groups)`."""
        return self._per_row(self._compute(members.log_prob_by_group, self._outcome(value)), (1,))

    @property
    def log_normalizer(self) -> Array:
        """log Z: the log probability that the independent coins meet the bounds."""
        return self._per_row(self._compute(members.log_normalizer))

    @property
    def mean(self) -> Array:
        """The inclusion probabilities."""
        return self._per_coin(self._compute(members.mean))

    @property
    def variance(self) -> Array:
        """`mean * (1 - mean)`."""
        return self._per_coin(self._compute(members.variance))

    @property
    def mode(self) -> Array:
        """A likeliest outcome. Of equal coins, the earlier ones are on."""
        return self._per_coin(self._compute(members.mode, dtype=jnp.result_type(int)))

    def entropy(self) -> Array:
        """`-E[log P(x)]`."""
        return self._per_row(self._compute(members.entropy))

    def pairwise_mean(self, indices: Any = None) -> Array:
        """The joint inclusion probabilities `E[x_i x_j]`, of shape `(..., n, n)`.

        Args:
            indices: The positions of n coins, of shape `(..., n)`, such as a draw of
                `sample_indices`. Its padding -1 gives zeros. By default, all the coins.
        """
        with jax.ensure_compile_time_eval():
            indices = pairs.checked_indices(JAX, self._law, indices, self.batch_shape)
        return self._per_row(self._compute(pairs.pairwise_mean, indices), (1, 1))

    def enumerate_support(self, expand: bool = True) -> Array:
        raise NotImplementedError(
            "NumPyro cannot enumerate a TruncatedBernoulli site, whose outcomes are vectors. "
            "Sample it with AutoGibbs or SubsetGibbs."
        )

    def _outcome(self, value: Any) -> Array:
        with jax.ensure_compile_time_eval():
            value = support.outcome(JAX, value, self._law, self.batch_shape)
            self._warn_outside_support(value)
        return value


class NonZeroBernoulli(TruncatedBernoulli):
    """m independent coins, given that at least one is on: `TruncatedBernoulli(at_least=1)`.

    `P(x) = prod_i p_i^x_i (1 - p_i)^(1 - x_i) / (1 - prod_i (1 - p_i))` unless x is all zeros.
    A draw costs the same however rare the coins are.

    Args:
        probs: The coins' probabilities, of shape `(..., m)`.
        logits: Their log odds, in place of `probs`.
        active: A boolean mask. An inactive coin is always 0, whatever its parameter is.
        groups: The group of each coin. Each group then has at least one coin on.
        straight_through: Whether draws carry the gradient of `mean`.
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
        groups: Any = None,
        straight_through: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            probs,
            logits,
            at_least=1,
            active=active,
            groups=groups,
            straight_through=straight_through,
            validate_args=validate_args,
        )


def _law_of(d: TruncatedBernoulli | Independent) -> Law:
    if isinstance(d, TruncatedBernoulli):
        return d._law
    base = d.base_dist.base_dist if isinstance(d.base_dist, ExpandedDistribution) else d.base_dist
    if not isinstance(base, BernoulliProbs | BernoulliLogits) or d.event_dim != 1:
        raise NotImplementedError(information.NO_FORMULA)
    name = "probs" if isinstance(base, BernoulliProbs) else "logits"
    return _law_of(TruncatedBernoulli(**{name: jnp.broadcast_to(getattr(base, name), d.shape())}))


@kl_divergence.register(TruncatedBernoulli, TruncatedBernoulli)
@kl_divergence.register(TruncatedBernoulli, Independent)
@kl_divergence.register(Independent, TruncatedBernoulli)
def _(p: TruncatedBernoulli | Independent, q: TruncatedBernoulli | Independent) -> Array:
    laws = members.with_common_groups(_law_of(p), _law_of(q))
    divergence = compiled(members.kl_divergence)(*map(with_traced_bounds, laws))
    return jnp.broadcast_to(divergence, jnp.broadcast_shapes(p.batch_shape, q.batch_shape))
