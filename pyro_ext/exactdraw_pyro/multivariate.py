"""Rejection sampling in a few dimensions."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import Distribution

from exactdraw.rejection import fitting, sampler
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.distributions.heavy_tailed import HeavyTailedProposal
from exactdraw_pyro.precision import full_precision


# Both functions climb by gradients, which inference mode would silently set to zero.
@torch.inference_mode(False)
@full_precision()
def rejection(
    log_density: Callable[[Tensor], Tensor],
    proposal: Distribution,
    num_samples: int,
    *,
    log_bound: float | Tensor | None = None,
    margin: float = 0.0,
    max_proposals: int | None = None,
    progress_bar: bool = True,
) -> sampler.Draws:
    """Independent draws by rejection from `proposal`, under a given or a learned bound.

    `log_density` takes one point. It runs under `torch.vmap`. There a host distribution's
    `log_prob` is -inf outside its support and under an invalid parameter, and raises no error.

    >>> import torch, pyro.distributions as dist, exactdraw_pyro as ed
    >>> wide = dist.Normal(torch.zeros(2), 2.0).to_event(1)
    >>> ed.rejection(lambda x: -x @ x / 2, wide, 1000).samples.shape
    torch.Size([1000, 2])
    """
    options = sampler.Options(log_bound, margin, max_proposals, progress_bar)
    return sampler.rejection(
        TORCH, None, log_density, proposal, num_samples, options, HeavyTailedProposal
    )


@torch.inference_mode(False)
@full_precision()
def learn_proposal(
    log_density: Callable[[Tensor], Tensor],
    init: Tensor,
    *,
    samples: Tensor | None = None,
    progress_bar: bool = True,
) -> HeavyTailedProposal:
    """A flow with heavy tails, trained as a proposal for `rejection`. Needs the `flows` extra.

    >>> import torch, exactdraw_pyro as ed
    >>> ed.learn_proposal(lambda x: -x.abs().sum(), torch.zeros(1)).event_shape
    torch.Size([1])
    """
    mixture, history = fitting.learn_proposal(TORCH, None, log_density, init, samples, progress_bar)
    return HeavyTailedProposal(mixture, history)
