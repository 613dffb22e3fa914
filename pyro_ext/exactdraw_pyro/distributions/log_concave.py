"""A distribution defined by a concave log density alone."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.integrator import register_exception_handler
from torch import Tensor as Array

from exactdraw.backend import Shape
from exactdraw.envelope import batched, members, support
from exactdraw.envelope.faults import Fault, TargetError, raise_any
from exactdraw.envelope.members import Outcome
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.distributions.bounds import Bounds
from exactdraw_pyro.log_density import as_it_is_now, make_target


class LogConcave(TorchDistribution):
    """The law with density exp(log_density(x, *params)) / Z on [low, high].

    `log_density` is elementwise and concave in x. `params` and the bounds broadcast to the batch.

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
        log_density: Callable[..., Array],
        *params: Any,
        low: Any = -math.inf,
        high: Any = math.inf,
        validate_args: bool | None = None,
    ) -> None:
        self._target = make_target(as_it_is_now(log_density), params, low, high)
        self.low, self.high = self._target.low, self._target.high
        self._support_kind = support.kind(TORCH, low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return support.constraint(self._support_kind, constraints, Bounds, self.low, self.high)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "LogConcave":
        new = copy.copy(self)
        new._batch_shape = torch.Size(batched.expanded_shape(self.batch_shape, batch_shape))
        return new

    def sample(self, sample_shape: Shape = ()) -> Array:
        shape = (*sample_shape, *self.batch_shape)
        return _checked(batched.sample(TORCH, self._target, None, shape))

    def rsample(self, sample_shape: Shape = ()) -> Array:
        draws, target = self.sample(sample_shape), self._target
        # Pyro calls this for every draw in a model, and most of those need no gradient.
        moves = _need_gradients(self.low, self.high)
        if draws.numel() and torch.is_grad_enabled() and not moves:
            first = (x[(0,) * x.ndim] for x in (draws, *target.params))
            moves = _need_gradients(target.log_density(*first), *target.params)
        return self._at(members.reparametrize, draws) if moves else draws

    def log_prob(self, value: Array) -> Array:
        if self._validate_args:
            self._validate_sample(TORCH.asarray(value, self.low))
        return self._at(members.log_prob, value)

    def cdf(self, value: Array) -> Array:
        return self._at(members.cdf, value)

    def icdf(self, value: Array) -> Array:
        batched.check_probabilities(TORCH, value)
        return self._at(members.icdf, value)

    @property
    def log_normalizer(self) -> Array:
        """log Z, the log of the integral of exp(log_density)."""
        return self._summary(members.log_normalizer)

    @property
    def mean(self) -> Array:
        return self._summary(members.mean)

    @property
    def variance(self) -> Array:
        return self._summary(members.variance)

    @property
    def mode(self) -> Array:
        return self._summary(members.mode)

    def entropy(self) -> Array:
        return self._summary(members.entropy)

    def _at(self, member: Callable[..., Outcome], value: Any) -> Array:
        value = TORCH.asarray(value, self.low)
        return _checked(batched.at(TORCH, member, self._target, value, self.batch_shape))

    def _summary(self, member: Callable[..., Outcome]) -> Array:
        return _checked(batched.summary(TORCH, member, self._target, self.batch_shape))


def _checked(outcome: Outcome) -> Array:
    raise_any(TORCH, outcome[1])
    return outcome[0]


# A leapfrog step that strays to absurd parameters is a divergence, as NaN is in any other law.
register_exception_handler(
    "exactdraw", lambda error: isinstance(error, TargetError) and error.fault != Fault.NOT_CONCAVE
)


def _need_gradients(*tensors: Array) -> bool:
    return any(x.requires_grad for x in tensors)
