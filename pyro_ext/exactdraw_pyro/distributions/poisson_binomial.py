"""The count of independent coins."""

from collections.abc import Callable
from typing import Any

from torch import Tensor as Array
from torch.distributions import constraints

from exactdraw.backend import Shape
from exactdraw.counts import arguments, poisson_binomial
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.distributions._coins import CoinDistribution


class PoissonBinomial(CoinDistribution):
    """The number of ones among the independent coins of the last axis.

    The arguments and members are those of `exactdraw_numpyro.PoissonBinomial`.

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
        super().__init__(arguments.make_law(TORCH, coins, None, None, None), (), validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._law.coins.size)

    def sample(self, sample_shape: Shape = ()) -> Array:
        shape = (*sample_shape, *self.batch_shape)
        return poisson_binomial.sample(TORCH, None, self._law, shape, self._law.coins.given.dtype)

    def log_prob(self, value: Any) -> Array:
        value = poisson_binomial.argument(TORCH, value, self.batch_shape)
        self._refuse_outside_support(value)
        return self._at(poisson_binomial.log_prob, value)

    def cdf(self, value: Any) -> Array:
        return self._at(poisson_binomial.cdf, value)

    def log_cdf(self, value: Any) -> Array:
        """log P(S <= value)."""
        return self._at(poisson_binomial.log_cdf, value)

    def log_survival(self, value: Any) -> Array:
        """log P(S > value)."""
        return self._at(poisson_binomial.log_survival, value)

    def icdf(self, value: Any) -> Array:
        q = poisson_binomial.quantiles(TORCH, value, self._law, self.batch_shape)
        return self._per_row(self._compute(poisson_binomial.icdf, q))

    @property
    def mean(self) -> Array:
        return self._per_row(self._compute(poisson_binomial.mean))

    @property
    def variance(self) -> Array:
        return self._per_row(self._compute(poisson_binomial.variance))

    @property
    def mode(self) -> Array:
        return self._per_row(self._compute(poisson_binomial.mode, self._law.coins.given.dtype))

    def entropy(self) -> Array:
        return self._per_row(self._compute(poisson_binomial.entropy))

    def enumerate_support(self, expand: bool = True) -> Array:
        counts: Array = poisson_binomial.outcomes(TORCH, self._law, self.batch_shape)
        return (self._per_row(counts) if expand else counts).to(self._law.coins.given.dtype)

    def _at(self, fn: Callable[..., Array], value: Any) -> Array:
        value = poisson_binomial.argument(TORCH, value, self.batch_shape)
        return self._per_row(self._compute(fn, value))
