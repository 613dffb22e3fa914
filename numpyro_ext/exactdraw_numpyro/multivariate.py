"""Rejection sampling in a few dimensions."""

from collections.abc import Callable

from jax import Array
from numpyro.distributions import Distribution

from exactdraw.backend import Key
from exactdraw.rejection import fitting, sampler
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.distributions.heavy_tailed import HeavyTailedProposal


def rejection(
    key: Key,
    log_density: Callable[[Array], Array],
    proposal: Distribution,
    num_samples: int,
    *,
    log_bound: float | Array | None = None,
    margin: float = 0.0,
    max_proposals: int | None = None,
    progress_bar: bool = True,
) -> sampler.Draws:
    """Independent draws from a density p by rejection from a proposal q.

    A proposal x is accepted with probability p(x) / (M q(x)), where log M is `log_bound`. Without
    `log_bound`, Cauchy tails are mixed into q and M is found by climbing p / q. A proposal above
    a learned bound raises it, and the earlier draws are thinned to match.

    Under `jit` or `vmap`, a run that would have raised `ValueError` gives NaN.

    Args:
        key: A random key.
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
        >>> import jax, jax.numpy as jnp, numpyro.distributions as dist
        >>> import exactdraw_numpyro as ed
        >>> def disc(x):
        ...     return jnp.where(x @ x < 1, 0.0, -jnp.inf)
        >>> square = dist.Uniform(-jnp.ones(2), 1).to_event(1)
        >>> draws = ed.rejection(jax.random.key(0), disc, square, 20_000, log_bound=jnp.log(4))
        >>> draws.samples.shape, round(float(jnp.exp(draws.log_evidence)), 1)
        ((20000, 2), 3.1)
    """
    options = sampler.Options(log_bound, margin, max_proposals, progress_bar)
    return sampler.rejection(
        JAX, key, log_density, proposal, num_samples, options, HeavyTailedProposal
    )


def learn_proposal(
    key: Key,
    log_density: Callable[[Array], Array],
    init: Array,
    *,
    samples: Array | None = None,
    progress_bar: bool = True,
) -> HeavyTailedProposal:
    """A proposal q for `rejection`, trained to make the maximum of p / q small.

    q is a mixture of a normalising flow, Gaussian components on the modes that a wide search
    finds, and Student t and Cauchy tails. It needs the `flows` extra. Under `jit`, a fit that would
    have raised `ValueError` gives a distribution whose draws are NaN.

    Args:
        key: A random key.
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
        >>> import jax, jax.numpy as jnp
        >>> import exactdraw_numpyro as ed
        >>> def ring(x):
        ...     return -10 * (jnp.linalg.norm(x) - 3) ** 2
        >>> proposal = ed.learn_proposal(jax.random.key(0), ring, jnp.ones(2))
        >>> draws = ed.rejection(jax.random.key(1), ring, proposal, 1000)
        >>> bool(draws.num_proposals < 2000)
        True
    """
    mixture, history = fitting.learn_proposal(JAX, key, log_density, init, samples, progress_bar)
    return HeavyTailedProposal(mixture, history)
