"""What a kernel will do, and what a run did."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from numpyro.infer import HMC, MCMC, Gibbs
from numpyro.infer.mcmc import MCMCKernel

from exactdraw.gibbs import blocks, results
from exactdraw.gibbs.explain import describe
from exactdraw.gibbs.sampler import Sampler
from exactdraw.gibbs.update import Assignment
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw_numpyro import private
from exactdraw_numpyro.infer.gibbs import share_out
from exactdraw_numpyro.infer.host import NumPyroHost
from exactdraw_numpyro.infer.kernel import Kernel
from exactdraw_numpyro.infer.nuts import Nuts


def explain(kernel: MCMCKernel, *args: Any, **kwargs: Any) -> str:
    """A table of each latent site, the samplers that will move it, and why.

    Args:
        kernel: an exactdraw kernel, a `Gibbs` or any other kernel that has a model.
        *args: the model's arguments.
        **kwargs: its keyword arguments.

    Example:
        >>> def model(y):
        ...     steps = numpyro.sample("steps", dist.Normal(0, 1).expand([4]))
        ...     numpyro.sample("y", dist.Normal(jnp.cumsum(steps), 1), obs=y)
        >>> print(ed.explain(ed.ARS(model), jnp.ones(4)))
        site   shape  sampler  why
        steps  (4,)   ARS      4 elements coupled by cumsum, updated one at a time
    """
    model = Model(NumPyroHost(blocks.model_of(kernel), args, kwargs))
    is_alone = not isinstance(kernel, Gibbs)

    def assign(kernel: MCMCKernel, names: Sequence[str]) -> list[Assignment]:
        if isinstance(kernel, Kernel):
            return Sampler(model, kernel.plan, names, Nuts, pilot=is_alone).assignments()
        if not isinstance(kernel, Gibbs):
            return [Assignment(type(kernel).__name__, names, blocks.BY_USER)]
        shares = zip(kernel.blocks, share_out(kernel, names, (args, kwargs)), strict=True)
        return [found for (block, _), share in shares for found in assign(block, share)]

    return describe(model, assign(kernel, list(model.sites)))


def to_arviz(
    mcmc: MCMC,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
) -> Any:
    """A finished run as ArviZ's `InferenceData` or `DataTree`, for `az.summary` and `az.loo`.

    It holds the posterior, the observed data, their pointwise log-likelihoods, and as sample
    statistics the divergences and each move's acceptance rate. Needs the `arviz` extra.

    Args:
        mcmc: an `MCMC` that has run, with any kernel that has a model.
        coords: the labels along each dimension, such as `{"groups": names}`.
        dims: the names of some sites' dimensions. By default they are named after the plates.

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
    host = NumPyroHost(blocks.model_of(mcmc.sampler), *private.arguments_of(mcmc))
    samples = mcmc.get_samples(group_by_chain=True)

    def over_draws(fn: Callable[[Values], Any], draws: Values) -> Any:
        return jax.jit(jax.vmap(jax.vmap(fn)))(draws)

    return results.inference_data(host, samples, _statistics(mcmc), over_draws, coords, dims)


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
