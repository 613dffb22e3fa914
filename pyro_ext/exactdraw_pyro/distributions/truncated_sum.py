"""Counts given bounds on their sum, and single counts given bounds of their own."""

from typing import Any

from torch import Tensor
from torch.distributions import Distribution, constraints

from exactdraw.backend import Shape
from exactdraw.sums import arguments, support, truncated_count, truncated_sum
from exactdraw.sums.tables import Choices
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.distributions._counts import BoundedSum, CountDistribution, read_base

_IntegerGreaterThan = type(constraints.nonnegative_integer)


class TruncatedSum(CountDistribution):
    """m independent counts, given that their sum lies within bounds.

    `P(x) = prod_i P_i(x_i) / Z` where `at_least <= sum(x) <= at_most`, and 0 elsewhere. Given their
    exact sum, Binomials follow Fisher's multivariate noncentral hypergeometric law, and
    Categoricals give the conditional likelihood of the partial credit model.

    Args:
        base: A Binomial, Poisson, negative binomial, GammaPoisson, Geometric or Categorical, which
            is read as the scores 0, 1, and so on. Its last batch axis becomes the event.
        at_least: The least sum: an int, or a tensor that broadcasts with the batch shape.
        at_most: The greatest sum, likewise.
        exactly: Both bounds at once.
        active: A boolean mask. An inactive count is always 0, whatever its parameters are, and its
            value may be given as NaN.
        validate_args: Whether to check the parameters. Unchecked, a bad row gives NaN.

    Example:
        >>> import pyro.distributions as dist
        >>> import torch
        >>> import exactdraw_pyro as ed
        >>> urn = dist.Binomial(torch.tensor([10, 20]), logits=torch.tensor([3.0, 1.0]).log())
        >>> int(ed.TruncatedSum(urn, exactly=12).sample().sum())
        12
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
        law, batch_shape = arguments.sum_law(
            TORCH, read_base(base), at_least, at_most, exactly, active
        )
        super().__init__(base, law, (batch_shape, (law.size,)), validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> BoundedSum:
        law = self._law
        return BoundedSum(law.at_least, law.at_most, support.upper_bounds(TORCH, law), law.active)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._draw(truncated_sum.sample, sample_shape, choices=self._widths())

    def log_prob(self, value: Any) -> Tensor:
        return self._compute(truncated_sum.log_prob, self._outcome(value))

    @property
    def log_normalizer(self) -> Tensor:
        """The log probability that the sum of the independent counts meets the bounds."""
        return self._compute(truncated_sum.log_normalizer)

    @property
    def mean(self) -> Tensor:
        return self._compute(truncated_sum.mean, event_shape=self.event_shape)

    @property
    def variance(self) -> Tensor:
        choices = self._widths()
        return self._compute(truncated_sum.variance, event_shape=self.event_shape, choices=choices)

    def entropy(self) -> Tensor:
        return self._compute(truncated_sum.entropy, choices=self._widths())

    def _widths(self) -> Choices:
        return arguments.table_widths(
            TORCH, self._law, lambda: truncated_sum.needed_widths(TORCH, self._law)
        )


class TruncatedCount(CountDistribution):
    """A count given that it lies within bounds, such as a zero-truncated Poisson.

    `P(x) = P_base(x) / Z` where `at_least <= x <= at_most`, and 0 elsewhere.

    Args:
        base: A Binomial, Poisson, negative binomial, GammaPoisson, Geometric or Categorical. Each
            element of its batch is truncated on its own.
        at_least: The least value: an int, or a tensor that broadcasts with the batch shape.
        at_most: The greatest value, likewise.
        validate_args: Whether to check the parameters. Unchecked, a bad element gives NaN.

    Example:
        >>> import pyro.distributions as dist
        >>> import exactdraw_pyro as ed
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
        law, batch_shape = arguments.count_law(TORCH, read_base(base), at_least, at_most)
        super().__init__(base, law, (batch_shape, ()), validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        upper_bound = support.upper_end(TORCH, self._law)
        if upper_bound is None:
            return _IntegerGreaterThan(self._law.at_least)
        return constraints.integer_interval(self._law.at_least, upper_bound)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._draw(truncated_count.sample, sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        return self._compute(truncated_count.log_prob, self._outcome(value))

    def cdf(self, value: Any) -> Tensor:
        value = arguments.outcome(TORCH, value, tuple(self.batch_shape), ())
        return self._compute(truncated_count.cdf, value)

    @property
    def log_normalizer(self) -> Tensor:
        """The log probability that the base meets the bounds."""
        return self._compute(truncated_count.log_normalizer)

    @property
    def mean(self) -> Tensor:
        return self._compute(truncated_count.mean)

    @property
    def variance(self) -> Tensor:
        return self._compute(truncated_count.variance)

    def entropy(self) -> Tensor:
        return self._compute(truncated_count.entropy)
