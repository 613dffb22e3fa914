"""Host distributions that give -inf outside their support, as NumPyro's do.

With validation on, torch raises for a whole batch if one point is outside a support. With it off,
`log_prob` there is whatever the formula gives, which for `Exponential` is a finite number.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import pyro
import torch
from torch.overrides import TorchFunctionMode

from exactdraw.backend import Array

# The other continuous families are built on these, or check their support themselves.
_NAMES = (
    *("Beta", "ContinuousBernoulli", "Dirichlet", "Exponential", "FisherSnedecor"),
    *("FoldedDistribution", "Gamma", "GeneralizedPareto", "TransformedDistribution"),
)
_UNGUARDED = [
    family
    for module in (torch.distributions, pyro.distributions)
    for name, family in vars(module).items()
    if name in _NAMES and "log_prob" in vars(family)
]


def leniently(fn: Callable[[Any], Array], x: Any) -> Array:
    """`fn(x)`, in which a value outside the support of a distribution has zero density."""
    with pyro.validation_enabled(False), _AllValid(), ExitStack() as stack:
        for family in _UNGUARDED:
            stack.enter_context(patch.object(family, "log_prob", _guarded(family.log_prob)))
        return fn(x)


def _guarded(log_prob: Callable[..., Array]) -> Callable[..., Array]:
    def guarded(law: Any, value: Array) -> Array:
        return torch.where(law.support.check(value), log_prob(law, value), -math.inf)

    return guarded


class _AllValid(TorchFunctionMode):
    """Passes the checks of distributions that hold their own flag, as `expand` makes them do."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return True if func is torch._is_all_true else func(*args, **(kwargs or {}))
