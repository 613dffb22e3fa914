"""What can go wrong in a run, and what the user is told.

A check of values raises if they are concrete. Under tracing it returns whether it passed.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from exactdraw.backend import Array, Backend, DType
from exactdraw.rejection.trials import Trials

MAX_DIMENSIONS = 64
MAX_NUMBERS = 10**9
MAX_PROPOSALS = 2 * 10**9
_REMEDY = "Fit a proposal with learn_proposal or, if this is one already, use NUTS."
_LEARN_THE_BOUND = (
    "Leave log_bound out to have it learned, and reuse a learned bound with the draws.proposal "
    "that came with it"
)
UNFITTED = (
    "No proposal could be fitted to log_density. Check that the density and its integral are "
    "finite. If they are, the target is too hard for rejection: use NUTS."
)
_NO_VOLUME = (
    "A bound cannot be learned safely for a proposal that is discrete or lies on a surface, such "
    "as a simplex. Pass log_bound, or write a model for Rejection or NUTS."
)
_COARSEST_LOG_DENSITY = 0.05
_LEAST_SAMPLES_PER_DIMENSION = 20


def count(name: str, value: Any, most: int) -> int:
    """`value` as a whole number from 1 to `most`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 1 <= value <= most:
        raise ValueError(f"{name} must be an integer from 1 to {most:,}, but is {value!r}.")
    return operator.index(value)


def proposal_shape(proposal: Any) -> int:
    """The dimension of a host's distribution over vectors."""
    if not hasattr(proposal, "event_shape"):
        raise ValueError(f"proposal must be a distribution, but is {proposal!r}. {_REMEDY}")
    batch = tuple(proposal.batch_shape)
    event = tuple(proposal.event_shape)
    if batch or len(event) != 1 or event == (0,):
        raise ValueError(
            f"proposal must have batch shape () and event shape (d,), but has {batch} and {event}. "
            "Join d scalar laws with .expand([d]).to_event(1), or fit one with learn_proposal."
        )
    return event[0]


def dimension(name: str, dim: int) -> None:
    """Refuse to learn in more dimensions than rejection can serve."""
    if not 1 <= dim <= MAX_DIMENSIONS:
        raise ValueError(
            f"{name} has {dim} dimensions, but a proposal or a bound can be learned in 1 to "
            f"{MAX_DIMENSIONS} only. Use NUTS."
        )


def init_shape(init: Array) -> None:
    """Refuse an `init` that is not one point of a few dimensions."""
    if init.ndim != 1:
        raise ValueError(
            f"init must be one point of shape (d,), but has shape {tuple(init.shape)}."
        )
    dimension("init", len(init))


def samples_shape(samples: Array, dim: int) -> None:
    """Refuse `samples` that are not enough points in `dim` dimensions."""
    least = _LEAST_SAMPLES_PER_DIMENSION * dim
    if samples.ndim != 2 or samples.shape[1] != dim or samples.shape[0] < least:
        raise ValueError(
            f"samples must have shape (n, {dim}) with n at least {least}, but has shape "
            f"{tuple(samples.shape)}. Leave it out to train from log_density alone."
        )


def require(be: Backend, passed: Array, message: Callable[[], str]) -> Array:
    """`passed`, or a `ValueError` with `message()` if it is concrete and false."""
    if be.is_concrete(passed) and not passed:
        raise ValueError(message())
    return passed


def _show(be: Backend, x: Array) -> str:
    """The values of `x`, for a message."""
    if not be.is_concrete(x):
        return "a traced value"
    return np.array2string(be.to_numpy(x), precision=4, separator=", ", threshold=12)


def number(be: Backend, name: str, value: Array, least: float = -math.inf) -> Array:
    """That `value` is one finite number."""
    wanted = f"{name} must be one finite number"
    if least > -math.inf:
        wanted += f", at least {least}"
    if value.shape != ():
        raise ValueError(f"{wanted}, but has shape {tuple(value.shape)}.")
    passed = be.xp.isfinite(value) & (value >= least)
    return require(be, passed, lambda: f"{wanted}, but is {_show(be, value)}.")


def defined(be: Backend, batch: Trials) -> Array:
    """That no density is NaN where the proposal was meant to go."""

    def message() -> str:
        row = be.xp.nonzero(batch.undefined)[0][0]
        culprit = "proposal.log_prob" if math.isnan(batch.log_proposal[row]) else "log_density"
        return (
            f"{culprit} is NaN at {_show(be, batch.points[row])}. Return -inf outside the "
            "target's support, or write a model with constrained sites for Rejection or NUTS."
        )

    return require(be, ~be.xp.any(batch.undefined), message)


def finite(be: Backend, name: str, value: Array) -> Array:
    """That every element of `value` is finite."""
    passed = be.xp.all(be.xp.isfinite(value))
    return require(be, passed, lambda: f"{name} must be finite, but is {_show(be, value)}.")


def peaked(be: Backend, heights: Array, init: Array) -> Array:
    """That the search for modes met a finite density, and no infinite one."""
    top = be.xp.max(heights)
    nowhere = (
        "log_density is NaN or -inf at init = {} and at every point tried around it. Pass an init "
        "inside the target's support. NUTS needs one too."
    )
    found = require(be, top > -math.inf, lambda: nowhere.format(_show(be, init)))
    return found & require(be, top < math.inf, lambda: UNFITTED)


def precise(be: Backend, height: Array) -> Array:
    """That log densities of this size still have the digits to be compared."""
    xp = be.xp
    return require(
        be,
        xp.abs(height) * xp.finfo(height.dtype).eps < _COARSEST_LOG_DENSITY,
        lambda: (
            f"log_density is about {_show(be, height)} at its highest, where {height.dtype} "
            "has lost the precision to compare densities. Use float64, or drop its constant terms."
        ),
    )


def continuous(is_discrete: bool) -> None:
    """Refuse to learn a bound for a discrete proposal."""
    if is_discrete:
        raise ValueError(_NO_VOLUME)


def has_volume(be: Backend, passed: Array) -> Array:
    """That a proposal for which a bound is to be learned does not lie on a surface."""
    return require(be, passed, lambda: _NO_VOLUME)


def covered(be: Backend, missed: Array, most: float, log_bound: Array | None) -> Array:
    """That the proposal, under `log_bound` if one is given, leaves out little of the target."""

    def message() -> str:
        share = f"about {100 * float(missed):.2g}% of the target's mass"
        if log_bound is None:
            cause = f"The proposal misses the target's support: {share} lies outside its own"
        else:
            cause = (
                f"log_bound = {_show(be, log_bound)} is too low, or the proposal misses part "
                f"of the target's support: {share} lies above the bound. {_LEARN_THE_BOUND}"
            )
        return f"{cause}. log_density must be -inf where the target has no mass. {_REMEDY}"

    return require(be, ~(missed > most), message)


def respected(be: Backend, violations: Array, bound: Array, batch: Trials) -> Array:
    """That no proposal was above a bound that the user gave."""

    def message() -> str:
        log_ratio = batch.log_ratio(be)
        row = be.xp.argmax(log_ratio)
        return (
            f"log_bound = {_show(be, bound)} is too low: log_density - proposal.log_prob is "
            f"{_show(be, log_ratio[row])} at {_show(be, batch.points[row])}. {_LEARN_THE_BOUND}. "
            f"{_REMEDY}"
        )

    return require(be, violations == 0, message)


def unsettled(be: Backend, log_bound: Array, peak: Array) -> str:
    """The message for a learned bound that rises without end at `peak`."""
    return (
        f"The bound does not settle: the log ratio of target to proposal rises to "
        f"{_show(be, log_bound)} at {_show(be, peak)}, where the proposal hardly goes. "
        "The proposal misses part of the target or has lighter tails, or the target's density "
        f"or integral is infinite. {_REMEDY}"
    )


def too_slow(rate: float, num_samples: int, budget: int) -> str:
    """The message for a run that would not finish at this acceptance `rate`."""
    return (
        f"The acceptance rate, about {rate:.1g}, is too low to make {num_samples:,} draws within "
        f"max_proposals = {budget:,}: the proposal fits the target badly, or log_bound is far too "
        f"high. {_REMEDY}"
    )


def missed(proposed: int) -> str:
    """The message for a run that never met the target's support."""
    return (
        f"The proposal misses the target's support: log_density is -inf at all of {proposed:,} "
        f"proposed points. {_REMEDY}"
    )


def too_narrow(dtype: DType) -> str:
    """The message for a target that falls between neighbouring numbers of `dtype`."""
    return (
        f"The target is narrower than the precision of {dtype} at its location. Use float64, or "
        "subtract the location from its argument."
    )
