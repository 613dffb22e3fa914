"""Independent coins, given bounds on how many are on."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Distribution, Independent, constraints, register_kl

from exactdraw.arrays import broadcast_with
from exactdraw.backend import Shape
from exactdraw.counts import arguments, information, inverse, pairs, support
from exactdraw.counts import truncated_bernoulli as members
from exactdraw.counts.law import Law
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.constraints import BinaryCount
from exactdraw_pyro.distributions._coins import CoinDistribution
from exactdraw_pyro.groups import freeze_groups
from exactdraw_pyro.private import given_parameter, is_summing_out


class TruncatedBernoulli(CoinDistribution):
    """m independent coins, given that their count of ones lies within bounds.

    `P(x) = prod_i p_i^x_i (1 - p_i)^(1 - x_i) / Z` where `at_least <= sum(x) <= at_most`, and 0
    elsewhere. The last axis is the event. With `exactly`, this is the conditional Bernoulli,
    conditional Poisson or maximum-entropy design.

    Args:
        probs: The coins' probabilities, of shape `(..., m)`. They may be 0 or 1.
        logits: Their log odds, in place of `probs`. They may be infinite.
        at_least: The fewest ones: an int, or a tensor that broadcasts with the batch shape.
            With `groups` it broadcasts with `(*batch, groups)`.
        at_most: The most ones, likewise.
        exactly: Both bounds at once.
        active: A boolean mask. An inactive coin is always 0, whatever its parameter is.
        groups: The group of each coin, as integers from 0 in any order. The bounds then
            hold within each group.
        straight_through: Whether draws carry the gradient of `mean`, as a guide needs under
            `Trace_ELBO`. `rsample` then carries it, and `sample` does not.
        enumerable: Whether NUTS and `config_enumerate` may sum over the outcomes.
        validate_args: Whether to check the parameters. Unchecked, a bad row gives NaN.

    Example:
        >>> import exactdraw_pyro as ed
        >>> int(ed.TruncatedBernoulli([0.1, 0.5, 0.9], exactly=2).sample().sum())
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
        groups: Any = None,
        straight_through: bool = False,
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        coins = arguments.make_coins(TORCH, probs, logits, active)
        given, groups = freeze_groups(coins.given, groups)
        coins = coins.with_given(given, coins.active)
        law = arguments.make_law(TORCH, coins, at_least, at_most, exactly, groups)
        self.has_rsample = bool(straight_through)
        self.has_enumerate_support = enumerable
        super().__init__(law, (coins.size,), validate_args)

    @classmethod
    def from_mean(cls, mean: Any, **options: Any) -> Self:
        """The law of greatest entropy within the bounds that has these inclusion probabilities."""
        validate = options.pop("validate_args", None)
        d = cls(arguments.coin_array(TORCH, "mean", mean), **options, validate_args=False)
        inverse.check_mean(TORCH, d._law)
        d._law = replace(d._law, coins=d._compute(members.fitted_coins))
        d._validate_args = Distribution._validate_args if validate is None else validate
        return d

    @classmethod
    def infer_shapes(cls, **shapes: Any) -> tuple[torch.Size, torch.Size]:
        batch_shape, event_shape = arguments.infer_shapes(**shapes)
        return torch.Size(batch_shape), torch.Size(event_shape)

    def __call__(self, sample_shape: Shape = ()) -> Tensor:
        if is_summing_out():
            raise NotImplementedError(
                "This TruncatedBernoulli site would be drawn from its prior while the model's "
                "discrete sites are summed out. Sample it with AutoGibbs or SubsetGibbs. Under "
                "SVI, give it a guide, or pass enumerable=True and mark it for enumeration."
            )
        return super().__call__(sample_shape)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> BinaryCount:
        law = self._law
        return BinaryCount(law.at_least, law.at_most, law.coins.active, law.groups)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._draw(members.sample, sample_shape, self._law.dtype)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        if not self.has_rsample:
            raise NotImplementedError("For rsample, build the law with straight_through=True.")
        return self.sample_straight_through(sample_shape)

    def sample_indices(self, sample_shape: Shape = ()) -> Tensor:
        """Draws as the ascending positions of the ones, padded with -1 to the upper bound."""
        return self._draw(members.sample_indices, sample_shape, self._compute(members.index_widths))

    def sample_straight_through(self, sample_shape: Shape = ()) -> Tensor:
        """Exact draws that carry the gradient of `mean`: a biased gradient estimator."""
        return self._draw(members.sample_straight_through, sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        return self._per_row(self._compute(members.log_prob, self._outcome(value)))

    def log_prob_by_group(self, value: Any) -> Tensor:
        """The term of `log_prob` for each group, of shape `(..., groups)`."""
        return self._per_row(self._compute(members.log_prob_by_group, self._outcome(value)), (1,))

    @property
    def log_normalizer(self) -> Tensor:
        """The log probability that the independent coins meet the bounds."""
        return self._per_row(self._compute(members.log_normalizer))

    @property
    def mean(self) -> Tensor:
        return self._per_coin(self._compute(members.mean))

    @property
    def variance(self) -> Tensor:
        return self._per_coin(self._compute(members.variance))

    @property
    def mode(self) -> Tensor:
        return self._per_coin(self._compute(members.mode, self._law.dtype))

    def entropy(self) -> Tensor:
        return self._per_row(self._compute(members.entropy))

    def pairwise_mean(self, indices: Any = None) -> Tensor:
        """The joint inclusion probabilities of all coins, or of those at `indices`."""
        indices = pairs.checked_indices(TORCH, self._law, indices, self.batch_shape)
        return self._per_row(self._compute(pairs.pairwise_mean, indices), (1, 1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = support.enumerate_outcomes(TORCH, self._law, tuple(self.batch_shape))
        return self._per_coin(values) if expand else values

    def _outcome(self, value: Any) -> Tensor:
        value = support.outcome(TORCH, value, self._law, self.batch_shape)
        self._refuse_outside_support(value)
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
        enumerable: Whether NUTS and `config_enumerate` may sum over the outcomes.
        validate_args: Whether to check the parameters.

    Example:
        >>> import exactdraw_pyro as ed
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
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            probs,
            logits,
            at_least=1,
            active=active,
            groups=groups,
            straight_through=straight_through,
            enumerable=enumerable,
            validate_args=validate_args,
        )


def _law_of(d: TruncatedBernoulli | Independent) -> Law:
    if isinstance(d, TruncatedBernoulli):
        return d._law
    base = d.base_dist
    if not isinstance(base, Bernoulli) or len(d.event_shape) != 1:
        raise NotImplementedError(information.NO_FORMULA)
    return TruncatedBernoulli(**given_parameter(base))._law


@register_kl(TruncatedBernoulli, TruncatedBernoulli)
@register_kl(TruncatedBernoulli, Independent)
@register_kl(Independent, TruncatedBernoulli)
def _(p: TruncatedBernoulli | Independent, q: TruncatedBernoulli | Independent) -> Tensor:
    divergence = members.kl_divergence(TORCH, *members.with_common_groups(_law_of(p), _law_of(q)))
    return broadcast_with(TORCH, divergence, torch.broadcast_shapes(p.batch_shape, q.batch_shape))
