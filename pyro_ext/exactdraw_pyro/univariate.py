"""Samplers for one univariate log density."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from exactdraw.envelope import arguments, results
from exactdraw.envelope import arms as core_arms
from exactdraw.envelope import ars as core_ars
from exactdraw.envelope.arms import Chain
from exactdraw.envelope.faults import raise_any
from exactdraw.envelope.results import Draws
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.log_density import make_target


class Envelope(results.Envelope):
    backend = TORCH


def ars(
    log_density: Callable[[Any], Any],
    num_samples: int,
    *,
    low: Any = -math.inf,
    high: Any = math.inf,
    derivative: Callable[[Any], Any] | None = None,
    envelope: Envelope | None = None,
) -> Draws:
    """Exact independent draws from the density proportional to exp(log_density), if it is concave.

    Evidence that the target is not concave, not integrable or beyond the dtype's precision raises
    `ValueError`. The draws carry no gradient.

    Args:
        log_density: A function of a scalar, known up to a constant. It may be NaN or -inf outside
            the support.
        num_samples: The number of draws.
        low: The lower bound of the support.
        high: The upper bound of the support.
        derivative: That of `log_density`. With it, both may be plain NumPy or SciPy functions.
        envelope: That of an earlier call on the same target, to go on tightening it.

    Returns:
        `samples`; the counts `num_evals`, `num_proposals` and `num_probes`; and `envelope`, with
        its `points`, `upper(x)` and `squeeze(x)`.

    >>> from exactdraw_pyro import ars
    >>> draws = ars(lambda x: -x * x / 2, 50_000)
    >>> print(f"{draws.samples.std():.1f}")
    1.0
    """
    target = make_target(log_density, (), low, high, derivative)
    arguments.check_bounds(TORCH, low, high)
    arguments.check_single(target, num_samples)
    target, earlier = results.resume(TORCH, target, envelope, num_samples)
    draw = partial(core_ars.draw, count=int(num_samples))
    return results.report(Envelope, target, TORCH.without_gradients(draw, target, None, earlier))


def arms(
    log_density: Callable[[Any], Any],
    num_samples: int,
    *,
    low: Any = -math.inf,
    high: Any = math.inf,
    derivative: Callable[[Any], Any] | None = None,
) -> Chain:
    """A Markov chain on the density proportional to exp(log_density), which need not be concave.

    Args:
        log_density: A smooth function of a scalar, known up to a constant. It may be NaN or -inf
            outside the support.
        num_samples: The number of steps.
        low: The lower bound of the support.
        high: The upper bound of the support.
        derivative: That of `log_density`. With it, both may be plain NumPy or SciPy functions.

    Returns:
        `samples`, which need no burn-in; `num_evals`, adaptation included; and the Metropolis
        `accept_rate`, which is near 1 when the draws are nearly independent.

    >>> from exactdraw_pyro import arms
    >>> chain = arms(lambda x: -2 * (x * x / 3).log1p(), 5000)
    >>> print(f"{(chain.samples > 0).float().mean():.1f}")
    0.5
    """
    target = make_target(log_density, (), low, high, derivative)
    arguments.check_bounds(TORCH, low, high)
    arguments.check_single(target, num_samples)
    draw = partial(core_arms.draw, count=int(num_samples))
    chain, fault = TORCH.without_gradients(draw, target, None)
    raise_any(TORCH, fault)
    return chain
