"""The count of independent coins."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from exactdraw.arrays import broadcast_with
from exactdraw.backend import Shape
from exactdraw.counts import arguments, poisson_binomial
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.distributions._coins import CoinDistribution


class PoissonBinomial(CoinDistribution):
    """The number of ones among m independent coins.

    `P(S = k)` is the sum of `prod_i p_i^x_i (1 - p_i)^(1 - x_i)` over all x with k ones. It and
    both tails cost O(m), and their logs are right however small they are.

    Args:
        probs: The coins' probabilities, of shape `(..., m)`. They may be 0 or 1.
        logits: Their log odds, in place of `probs`. They may be infinite.
        active: A boolean mask. An inactive coin is never counted, whatever its parameter is.
        validate_args: Whether to check the parameters.

    Example:
        >>> import exactdraw_pyro as ed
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
        coins = arguments.make_coins(TORCH, probs, logits, active)
        super().__init__(arguments.make_law(TORCH, coins), (), validate_args)

    @classmethod
    def infer_shapes(cls, **shapes: Any) -> tuple[torch.Size, torch.Size]:
        return torch.Size(arguments.infer_shapes(**shapes)[0]), torch.Size()

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._law.coins.size)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._draw(poisson_binomial.sample, sample_shape, self._count_dtype)

    def log_prob(self, value: Any) -> Tensor:
        value = poisson_binomial.argument(TORCH, value, self.batch_shape)
        self._refuse_outside_support(value)
        return self._at(poisson_binomial.log_prob, value)

    def cdf(self, value: Any) -> Tensor:
        return self._at(poisson_binomial.cdf, value)

    def log_cdf(self, value: Any) -> Tensor:
        """log P(S <= value)."""
        return self._at(poisson_binomial.log_cdf, value)

    def log_survival(self, value: Any) -> Tensor:
        """log P(S > value)."""
        return self._at(poisson_binomial.log_survival, value)

    def icdf(self, value: Any) -> Tensor:
        q = poisson_binomial.quantiles(TORCH, value, self._law, self.batch_shape)
        return self._counts(self._compute(poisson_binomial.icdf, q))

    @property
    def mean(self) -> Tensor:
        return self._per_row(self._compute(poisson_binomial.mean))

    @property
    def variance(self) -> Tensor:
        return self._per_row(self._compute(poisson_binomial.variance))

    @property
    def mode(self) -> Tensor:
        return self._counts(self._compute(poisson_binomial.mode, self._count_dtype))

    def entropy(self) -> Tensor:
        return self._per_row(self._compute(poisson_binomial.entropy))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        counts = self._compute(poisson_binomial.outcomes, self.batch_shape).to(self._count_dtype)
        return self._counts(counts) if expand else counts

    @property
    def _count_dtype(self) -> torch.dtype:
        return poisson_binomial.float_count_dtype(TORCH, self._law)

    def _counts(self, counts: Tensor) -> Tensor:
        return broadcast_with(TORCH, counts, self.batch_shape)

    def _at(self, fn: Callable[..., Tensor], value: Any) -> Tensor:
        value = poisson_binomial.argument(TORCH, value, self.batch_shape)
        return self._per_row(self._compute(fn, value))
