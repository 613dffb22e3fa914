"""Samplers for one univariate log density."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor as Array

from exactdraw.envelope import arms as core_arms
from exactdraw.envelope import ars as core_ars
from exactdraw.envelope import results
from exactdraw.envelope.arms import Chain
from exactdraw.envelope.faults import raise_any
from exactdraw.envelope.results import Draws
from exactdraw.envelope.target import check_single
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.log_density import make_target


class Envelope(results.Envelope):
    backend = TORCH


def ars(
    log_density: Callable[[Array], Array],
    num_samples: int,
    *,
    low: Any = -math.inf,
    high: Any = math.inf,
    envelope: Envelope | None = None,
) -> Draws:
    """Exact independent draws from the density proportional to exp(log_density), if it is concave.

    Passing the `envelope` of an earlier call goes on tightening it.

    >>> from exactdraw_pyro import ars
    >>> draws = ars(lambda x: -x * x / 2, 50_000)
    >>> print(f"{draws.samples.std():.1f}")
    1.0
    """
    target = make_target(log_density, (), low, high)
    check_single(target, num_samples)
    target, earlier = results.resume(TORCH, target, envelope, num_samples)
    run = TORCH.without_gradients(core_ars.draw, target, None, int(num_samples), earlier)
    raise_any(TORCH, run.tangents.fault)
    return Draws(run.samples, run.num_evals, run.num_proposals, Envelope(target, run.tangents))


def arms(
    log_density: Callable[[Array], Array],
    num_samples: int,
    *,
    low: Any = -math.inf,
    high: Any = math.inf,
) -> Chain:
    """A Markov chain on the density proportional to exp(log_density), which need not be concave.

    >>> from exactdraw_pyro import arms
    >>> chain = arms(lambda x: -2 * (x * x / 3).log1p(), 5000)
    >>> print(f"{(chain.samples > 0).float().mean():.1f}")
    0.5
    """
    target = make_target(log_density, (), low, high)
    check_single(target, num_samples)
    chain, fault = TORCH.without_gradients(core_arms.draw, target, None, int(num_samples))
    raise_any(TORCH, fault)
    return chain
