"""Independent coins, given bounds on how many are on."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import torch
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.runtime import _PYRO_STACK
from torch import Tensor as Array
from torch.distributions import Bernoulli, Distribution, Independent, register_kl

from exactdraw.backend import Shape
from exactdraw.counts import arguments, density, information, inverse, moments, sampling, support
from exactdraw.counts.law import Law
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.constraints import BinaryCount
from exactdraw_pyro.distributions._coins import CoinDistribution


class TruncatedBernoulli(CoinDistribution):
    """m independent coins along the last axis, given that their count lies within bounds.

    The arguments and members are those of `exactdraw_numpyro.TruncatedBernoulli`, and one more:
    `enumerable=True` lets NUTS and `config_enumerate` sum over the outcomes.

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
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        coins = arguments.make_coins(TORCH, probs, logits, active)
        law = arguments.make_law(TORCH, coins, at_least, at_most, exactly)
        self.has_enumerate_support = enumerable
        super().__init__(law, (coins.size,), validate_args)

    @classmethod
    def from_mean(cls, mean: Any, **bounds: Any) -> Self:
        """The law of greatest entropy within the bounds that has these inclusion probabilities."""
        d = cls(arguments.coin_array(TORCH, "mean", mean), **bounds, validate_args=False)
        inverse.check_mean(TORCH, d._law)
        d._law = replace(d._law, coins=d._compute(inverse.fitted_coins))
        d._validate_args = Distribution._validate_args
        return d

    def __call__(self, sample_shape: Shape = ()) -> Array:
        if _is_summing_out():
            raise NotImplementedError(
                "This TruncatedBernoulli site would be drawn from its prior while the model's "
                "discrete sites are summed out. Sample it with AutoGibbs or SubsetGibbs. Under "
                "SVI, give it a guide, or pass enumerable=True and mark it for enumeration."
            )
        return self.sample(sample_shape)

    @property
    def support(self) -> BinaryCount:
        return BinaryCount(self._law.at_least, self._law.at_most, self._law.coins.active)

    def sample(self, sample_shape: Shape = ()) -> Array:
        shape = (*sample_shape, *self.batch_shape)
        return sampling.sample(TORCH, None, self._law, shape, self._law.coins.given.dtype)

    def sample_indices(self, sample_shape: Shape = ()) -> Array:
        """Draws as the ascending positions of the ones, padded with -1 to the upper bound."""
        shape, width = (*sample_shape, *self.batch_shape), sampling.index_width(TORCH, self._law)
        return sampling.sample_indices(TORCH, None, self._law, shape, width)

    def sample_straight_through(self, sample_shape: Shape = ()) -> Array:
        """Exact draws that carry the gradient of `mean`: a biased gradient estimator."""
        shape = (*sample_shape, *self.batch_shape)
        return sampling.sample_straight_through(TORCH, None, self._law, shape)

    def log_prob(self, value: Any) -> Array:
        value = support.outcome(TORCH, value, self._law, self.batch_shape)
        self._refuse_outside_support(value)
        return self._per_row(self._compute(density.log_prob, value))

    @property
    def log_normalizer(self) -> Array:
        """The log probability that the independent coins meet the bounds."""
        return self._per_row(self._compute(density.log_normalizer))

    @property
    def mean(self) -> Array:
        return self._per_coin(self._compute(moments.mean))

    @property
    def variance(self) -> Array:
        return self._per_coin(self._compute(moments.variance))

    @property
    def mode(self) -> Array:
        return self._per_coin(self._compute(moments.mode, self._law.coins.given.dtype))

    def entropy(self) -> Array:
        return self._per_row(self._compute(information.entropy))

    def pairwise_mean(self) -> Array:
        """The joint inclusion probabilities, of shape `(..., m, m)`."""
        moments.check_pairwise(tuple(self.shape()))
        return self._per_row(self._compute(moments.pairwise_mean), self.event_shape * 2)

    def enumerate_support(self, expand: bool = True) -> Array:
        batch_shape = tuple(self.batch_shape)
        values: Array = support.enumerate_outcomes(TORCH, self._law, batch_shape)
        values = values.reshape(-1, *(1,) * len(batch_shape), *self.event_shape)
        return values.expand(-1, *self.shape()) if expand else values


class NonZeroBernoulli(TruncatedBernoulli):
    """m independent coins, given that at least one is on: `TruncatedBernoulli(at_least=1)`.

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
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        options = {"active": active, "enumerable": enumerable, "validate_args": validate_args}
        super().__init__(probs, logits, at_least=1, **options)


def _is_summing_out() -> bool:
    """Whether the model runs under `infer_discrete`, or after its guide in an enumerating ELBO."""
    return any(
        isinstance(handler, EnumMessenger)
        and (isinstance(outer, BlockMessenger) or handler.first_available_dim is None)
        for outer, handler in pairwise([None, *_PYRO_STACK])
    )


def _law_of(d: TruncatedBernoulli | Independent) -> Law:
    if isinstance(d, TruncatedBernoulli):
        return d._law
    base = d.base_dist
    if not isinstance(base, Bernoulli) or len(d.event_shape) != 1:
        raise NotImplementedError(information.NO_FORMULA)
    # Whichever of the two was derived from the other has been clamped.
    name = "logits" if vars(base).get("logits") is base._param else "probs"
    return TruncatedBernoulli(**{name: base._param})._law


@register_kl(TruncatedBernoulli, TruncatedBernoulli)
@register_kl(TruncatedBernoulli, Independent)
@register_kl(Independent, TruncatedBernoulli)
def _(p: TruncatedBernoulli | Independent, q: TruncatedBernoulli | Independent) -> Array:
    divergence: Array = information.kl_divergence(TORCH, _law_of(p), _law_of(q))
    return divergence.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape))
