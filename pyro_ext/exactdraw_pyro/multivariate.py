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
    """Independent draws from a density p by rejection from a proposal q.

    A proposal x is accepted with probability p(x) / (M q(x)), where log M is `log_bound`. Without
    `log_bound`, Cauchy tails are mixed into q and M is found by climbing p / q. A proposal above
    a learned bound raises it, and the earlier draws are thinned to match.

    `log_density` runs under `torch.vmap`. There a host distribution's `log_prob` is -inf outside
    its support and under an invalid parameter, and raises no error.

    Args:
        log_density: log p up to a constant, for one point of shape (d,). It is -inf outside
            the support.
        proposal: Any distribution with batch shape () and event shape (d,).
        num_samples: How many draws to return.
        log_bound: A known bound on `log_density - proposal.log_prob`. The proposal is then used
            as it is, and a violation is an error.
        margin: Slack to add to a learned log bound.
        max_proposals: The run is refused as soon as it is clear that it needs more than this.
            The default is 5,000 for each draw, and at least 20 million.
        progress_bar: Whether to show a bar on a run that takes more than two seconds.

    Returns:
        A named tuple of `samples`, `num_proposals`, `log_bound`, `num_violations`,
        `log_evidence` (the log of the integral of p), its standard error `log_evidence_error`,
        and the `proposal` for which the bound holds. To reuse a learned bound, pass this
        `proposal` with this `log_bound`. `last_batch` and `log_density` are there for plots.

    Example:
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
    """A proposal q for `rejection`, trained to make the maximum of p / q small.

    q is a mixture of a normalising flow, Gaussian components on the modes that a wide search
    finds, and Student t and Cauchy tails. It needs the `flows` extra.

    Args:
        log_density: log p up to a constant, for one point of shape (d,). It is -inf outside
            the support.
        init: One point of shape (d,), from which the search starts. It sets the dtype.
        samples: Draws from p, of shape (n, d). The search then starts from them, and q is fitted
            to them by maximum likelihood before the maximum of p / q is lowered.
        progress_bar: Whether to show a bar if training takes more than two seconds.

    Returns:
        A distribution with event shape (d,). Its `history` holds the estimated proposals per draw
        in each round of training.

    Example:
        >>> import torch, exactdraw_pyro as ed
        >>> ed.learn_proposal(lambda x: -x.abs().sum(), torch.zeros(1)).event_shape
        torch.Size([1])
    """
    mixture, history = fitting.learn_proposal(TORCH, None, log_density, init, samples, progress_bar)
    return HeavyTailedProposal(mixture, history)
