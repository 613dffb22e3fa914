"""Run a user's code at points where torch's validation would raise.

The hosts' switches for validation are shared by all threads, so they are left alone, and so are the
hosts' classes. A `TorchFunctionMode` belongs to one thread and ends with its block. It sees each
torch operation, and the call stack tells it on whose behalf the operation runs.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from pyro.poutine.scale_messenger import ScaleMessenger
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.distributions.utils import lazy_property
from torch.overrides import TorchFunctionMode

from exactdraw_pyro import private

# Checks that branch on a tensor in Python, and the branch that lets each one through.
_PASSING_BRANCH = {
    **{validator.__code__: False for validator in private.VALIDATORS},
    torch.distributions.Geometric.__init__.__code__: True,
    ScaleMessenger.__init__.__code__: True,
}

# Outside its support, the formula of each of these gives a finite number or NaN. The other
# continuous families are built on them, or give -inf by themselves.
_UNRESTRICTED_FAMILIES = (
    "Beta",
    "ContinuousBernoulli",
    "Dirichlet",
    "Exponential",
    "FisherSnedecor",
    "FoldedDistribution",
    "Gamma",
    "GeneralizedPareto",
    "TransformedDistribution",
)
_UNRESTRICTED_LOG_PROBS = {
    getattr(module, name).log_prob.__code__
    for module in (torch.distributions, dist)
    for name in _UNRESTRICTED_FAMILIES
    if hasattr(module, name)
}
_HOSTS = ("torch.", "pyro.")


def unvalidated() -> AbstractContextManager[Any]:
    """A block in which, on this thread alone, no check of a parameter or a value raises.

    `log_prob` then gives whatever its formula gives, as with validation switched off. Checks of
    shapes still raise.
    """
    return _Unvalidated()


def is_unvalidated() -> bool:
    """Whether this thread is inside `unvalidated` or `within_supports`."""
    return bool(private.ALL_VALID(torch.zeros((), dtype=torch.bool)))


def within_supports(fn: Callable[[Any], Tensor], x: Any) -> Tensor:
    """`fn(x)`, unvalidated, with each `log_prob` -inf where a value or a parameter is invalid."""
    with _WithinSupports() as mode:
        result = fn(x)
    return mode.restrict(result, stack=[])


def _call_stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


class _Unvalidated(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is private.ALL_VALID:
            return True
        if func is torch.Tensor.__bool__:
            for frame in _call_stack():
                if frame.f_code in _PASSING_BRANCH:
                    return _PASSING_BRANCH[frame.f_code]
        return func(*args, **(kwargs or {}))


class _LogProbCall(NamedTuple):
    """A call of `log_prob`: where it is valid, if that is in question, and its newest tensor."""

    valid: Tensor | None
    newest: Tensor | None


class _WithinSupports(_Unvalidated):
    """Takes the last tensor that a `log_prob` computed for its result, and restricts that."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[FrameType, _LogProbCall] = {}
        # By `id`. The original is kept too, so that no other tensor can take its `id`.
        self._restricted: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        stack = [frame for frame in _call_stack() if frame.f_code.co_name == "log_prob"]
        args, kwargs = self.restrict((args, kwargs), stack)
        result = super().__torch_function__(func, types, args, kwargs)
        for frame in stack:
            if frame not in self._calls:
                self._calls[frame] = _LogProbCall(_validity(frame), None)
            if torch.is_tensor(result):
                self._calls[frame] = self._calls[frame]._replace(newest=result)
        return result

    def restrict(self, tree: Any, stack: list[FrameType]) -> Any:
        """`tree`, with -inf put into the results of the calls that are no longer on `stack`."""
        for frame in [frame for frame in self._calls if frame not in stack]:
            valid, result = self._calls.pop(frame)
            if valid is not None and result is not None:
                restricted = torch.where(valid, self._substitute(result), -math.inf)
                self._restricted[id(result)] = result, restricted
        if not self._restricted:
            return tree
        return private.tree_map_only(torch.Tensor, self._substitute, tree)

    def _substitute(self, x: Tensor) -> Tensor:
        return self._restricted[id(x)][1] if id(x) in self._restricted else x


def _validity(log_prob_frame: FrameType) -> Tensor | None:
    """Where a call of `log_prob` has valid arguments, or None if there is nothing to check."""
    arguments = log_prob_frame.f_locals
    law = arguments.get("self")
    # A user's own `log_prob` is left as it is written.
    if not isinstance(law, Distribution) or not log_prob_frame.f_globals["__name__"].startswith(
        _HOSTS
    ):
        return None
    checks = list(_parameter_checks(law))
    if log_prob_frame.f_code in _UNRESTRICTED_LOG_PROBS:
        checks.append(law.support.check(torch.as_tensor(arguments["value"])))
    return functools.reduce(operator.and_, checks) if checks else None


def _parameter_checks(law: Distribution) -> Iterator[Tensor]:
    """For each parameter with bounds on its elements, which laws of the batch respect them."""
    try:
        declared = law.arg_constraints
    except NotImplementedError:
        return
    for name, constraint in declared.items():
        if constraint in (constraints.real, constraints.real_vector):
            continue
        if constraints.is_dependent(constraint):
            continue
        if constraint.event_dim and not isinstance(constraint, constraints.independent):
            continue
        if isinstance(getattr(type(law), name, None), lazy_property) and name not in vars(law):
            continue
        valid = constraint.check(getattr(law, name))
        if torch.is_tensor(valid) and valid.shape == law.batch_shape:
            yield valid
