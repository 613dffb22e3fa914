"""A distribution defined by a concave log density alone."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from exactdraw.backend import Shape
from exactdraw.envelope import arguments, batched, members, support
from exactdraw.envelope.batched import Member
from exactdraw.envelope.faults import Fault
from exactdraw.envelope.members import Outcome
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.distributions.bounds import Bounds
from exactdraw_pyro.log_density import as_it_is_now, make_target
from exactdraw_pyro.validation import is_unvalidated

_NOT_CONCAVE = (
    "log_density is not concave at some values of its parameters, where LogConcave.log_prob is "
    "NaN. MCMC treats those values as impossible, so give them no prior mass."
)


class LogConcave(TorchDistribution):
    """The law with density `exp(log_density(x, *params)) / Z` on [low, high].

    Draws are exact, and `rsample` gives them implicit gradients. Z and the other members come from
    adaptive quadrature. A member that finds the target not concave, not integrable or beyond the
    dtype's precision raises `ValueError`.

    Args:
        log_density: A function of one number, concave in it and known up to a constant. It may be
            NaN or -inf outside the support. It closes over any data that is not a batch axis.
        params: Further arguments of `log_density`. They broadcast with the bounds to the batch
            shape.
        low: The lower bound of the support.
        high: The upper bound of the support.
        validate_args: If false, as it is during MCMC, `log_prob` never raises: it gives NaN in a
            batch element whose target is unfit.

    >>> import torch
    >>> from exactdraw_pyro import LogConcave
    >>> gamma = LogConcave(lambda x, shape: (shape - 1) * torch.log(x) - x, 3.0, low=0.0)
    >>> print(f"{gamma.mean:.3f}")
    3.000
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    has_rsample = True

    def __init__(
        self,
        log_density: Callable[..., Tensor],
        *params: Any,
        low: Any = -math.inf,
        high: Any = math.inf,
        validate_args: bool | None = None,
    ) -> None:
        self._target = make_target(as_it_is_now(log_density), params, low, high)
        self.low: Tensor = self._target.low
        self.high: Tensor = self._target.high
        self._support_kind = support.kind(TORCH, low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        if self._is_validating:
            arguments.check_bounds(TORCH, low, high)

    @staticmethod
    def infer_shapes(*params: Shape, **named: Shape) -> tuple[torch.Size, torch.Size]:
        """The batch and event shapes for arguments of these shapes. A function has shape ()."""
        return torch.Size(arguments.batch_shape(*params, *named.values())), torch.Size()

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return support.constraint(self._support_kind, constraints, Bounds, self.low, self.high)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "LogConcave":
        new = copy.copy(self)
        new._batch_shape = torch.Size(arguments.expanded_shape(self.batch_shape, batch_shape))
        return new

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        return batched.checked(TORCH, batched.sample(TORCH, self._target, None, shape=shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = self.sample(sample_shape)
        # Pyro calls this for every draw in a model, and most of those need no gradient.
        if not (draws.numel() and torch.is_grad_enabled() and self._requires_grad(draws)):
            return draws
        return batched.checked(TORCH, self._at(members.reparametrize, draws))

    def log_prob(self, value: Tensor) -> Tensor:
        value = arguments.as_values(TORCH, value, self.low)
        if self._is_validating:
            self._validate_sample(value)
            return batched.checked(TORCH, self._at(members.log_prob, value))
        log_prob, fault = self._at(members.log_prob, value)
        if torch.any(fault == Fault.NOT_CONCAVE):
            warnings.warn(_NOT_CONCAVE, RuntimeWarning, stacklevel=2)
        return log_prob

    def cdf(self, value: Tensor) -> Tensor:
        return batched.checked(TORCH, self._at(members.cdf, value))

    def icdf(self, value: Tensor) -> Tensor:
        arguments.check_probabilities(TORCH, value)
        return batched.checked(TORCH, self._at(members.icdf, value))

    @property
    def log_normalizer(self) -> Tensor:
        """log Z, the log of the integral of exp(log_density)."""
        return self._summary(members.log_normalizer)

    @property
    def mean(self) -> Tensor:
        return self._summary(members.mean)

    @property
    def variance(self) -> Tensor:
        return self._summary(members.variance)

    @property
    def mode(self) -> Tensor:
        return self._summary(members.mode)

    def entropy(self) -> Tensor:
        return self._summary(members.entropy)

    @property
    def _is_validating(self) -> bool:
        return self._validate_args and not is_unvalidated()

    def _requires_grad(self, draws: Tensor) -> bool:
        """Whether a bound, a parameter or something that the log density closes over does."""
        params: Any = self._target.params
        if any(x.requires_grad for x in (self.low, self.high, *params)):
            return True
        first = (x[(0,) * x.ndim] for x in (draws, *params))
        value: Tensor = self._target.log_density(*first)
        return value.requires_grad

    def _at(self, member: Member, value: Any) -> Outcome:
        value = arguments.as_values(TORCH, value, self.low)
        return batched.at(TORCH, self._target, value, member=member, shape=self.batch_shape)

    def _summary(self, member: Member) -> Tensor:
        outcome = batched.summary(TORCH, self._target, member=member, shape=self.batch_shape)
        return batched.checked(TORCH, outcome)
