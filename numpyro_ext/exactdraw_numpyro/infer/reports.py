"""What a kernel will do, and what a run did."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
from numpyro.infer import HMC, MCMC, Gibbs, log_likelihood
from numpyro.infer.gibbs import prototype_trace
from numpyro.infer.mcmc import MCMCKernel

from exactdraw.gibbs import blocks, results
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.infer.host import NumPyroHost
from exactdraw_numpyro.infer.kernel import Kernel, read_model


def explain(kernel: MCMCKernel, *args: Any, **kwargs: Any) -> str:
    """A table of each latent site, the samplers that will move it, and why.

    Args:
        kernel: an exactdraw kernel, a `Gibbs` or any other kernel that has a model.
        *args, **kwargs: the model's arguments.

    Example:
        >>> def model(y):
        ...     steps = numpyro.sample("steps", dist.Normal(0, 1).expand([4]))
        ...     numpyro.sample("y", dist.Normal(jnp.cumsum(steps), 1), obs=y)
        >>> print(ed.explain(ed.ARS(model), jnp.ones(4)))
        site   shape  sampler  why
        steps  (4,)   ARS      4 elements coupled by cumsum, updated one at a time
    """
    model, _ = read_model(blocks.model_of(kernel), args, kwargs)

    def assign(kernel: MCMCKernel, names: Sequence[str]) -> list[blocks.Assignment]:
        if isinstance(kernel, Kernel):
            return blocks.assignments(kernel.plan(model, names))
        if not isinstance(kernel, Gibbs):
            return [blocks.Assignment(type(kernel).__name__, names, blocks.BY_USER)]
        wishes = [
            wish(prototype_trace(kernel.model, jax.random.key(0), args, kwargs))
            if callable(wish)
            else wish
            for _, wish in kernel.blocks
        ]
        shares = zip(kernel.blocks, blocks.partition(names, wishes), strict=True)
        return [found for (block, _), share in shares for found in assign(block, share)]

    return blocks.describe(model, assign(kernel, list(model.sites)))


def to_arviz(mcmc: MCMC) -> Any:
    """A finished run as ArviZ's `InferenceData` or `DataTree`, for `az.summary` and `az.loo`.

    It holds the posterior, the observed data, their pointwise log-likelihoods, and as sample
    statistics the divergences and each move's acceptance rate. Needs the `arviz` extra.

    Args:
        mcmc: an `MCMC` that has run, with any kernel that has a model.

    Example:
        >>> def model(y):
        ...     on = numpyro.sample("on", dist.Bernoulli(0.5))
        ...     numpyro.sample("y", dist.Normal(on, 1), obs=y)
        >>> mcmc = MCMC(ed.AutoGibbs(model), num_warmup=0, num_samples=50, progress_bar=False)
        >>> mcmc.run(key, jnp.ones(3))
        >>> ed.to_arviz(mcmc).log_likelihood["y"].shape
        (1, 50, 3)
    """
    if mcmc.last_state is None:
        raise ValueError("mcmc has no draws yet. Call `mcmc.run` first.")
    model, args, kwargs = blocks.model_of(mcmc.sampler), mcmc._args, mcmc._kwargs
    samples = mcmc.get_samples(group_by_chain=True)
    statements = (
        NumPyroHost(model, args, kwargs).run(jax.tree.map(lambda x: x[0, 0], samples)).statements
    )
    observed = {name: s.value for name, s in statements.items() if results.has_data(s)}
    pointwise = {}
    if all(s.observed or name in samples for name, s in statements.items()):
        latent = {name: x for name, x in samples.items() if name in statements}
        pointwise = log_likelihood(model, latent, *args, batch_ndims=2, **kwargs)
    return results.inference_data(
        JAX,
        posterior=samples,
        observed_data=observed,
        log_likelihood={name: x for name, x in pointwise.items() if name in observed},
        sample_stats=_statistics(mcmc),
    )


def _statistics(mcmc: MCMC) -> dict[str, Any]:
    stats: dict[str, Any] = {}
    fields = mcmc.get_extra_fields(group_by_chain=True)
    for field, value in fields.items():
        if field.endswith("diverging"):
            stats["diverging"] = value | stats.get("diverging", False)
        elif field.endswith("stats"):
            stats |= value
        elif isinstance(value, jax.Array):
            stats[field] = value
    kernels = [kernel for kernel, _ in getattr(mcmc.sampler, "blocks", ())]
    if "diverging" not in stats and any(isinstance(kernel, HMC) for kernel in kernels):
        warnings.warn(
            "numpyro.infer.Gibbs did not keep the divergences of this run. Use exactdraw's Gibbs, "
            'or pass extra_fields=["block_states.<i>.diverging"] to `run`.',
            stacklevel=3,
        )
    return stats
