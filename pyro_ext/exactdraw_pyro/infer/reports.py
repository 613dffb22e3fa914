"""What a kernel will do, and what a run did."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pyro.infer import MCMC

from exactdraw.gibbs import blocks, results
from exactdraw.gibbs.explain import describe
from exactdraw.gibbs.update import Assignment
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.trees import tree_map
from exactdraw_pyro import private
from exactdraw_pyro.infer.host import PyroHost
from exactdraw_pyro.infer.kernel import Kernel


def explain(kernel: Any, *args: Any, **kwargs: Any) -> str:
    """A table of each latent site, the samplers that will move it, and why.

    Args:
        kernel: an exactdraw kernel, a `Gibbs` or any other kernel that has a model.
        *args: the model's arguments.
        **kwargs: its keyword arguments.
    """
    if isinstance(kernel, Kernel):
        sampler = kernel.sampler_for(args, kwargs)
        return describe(sampler.model, sampler.assignments())
    model = Model(PyroHost(blocks.model_of(kernel), args, kwargs))
    return describe(model, [Assignment(type(kernel).__name__, list(model.sites), blocks.BY_USER)])


def to_arviz(
    mcmc: MCMC,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
) -> Any:
    """A finished run as ArviZ's `InferenceData` or `DataTree`, for `az.summary` and `az.loo`.

    It holds the posterior, the observed data, their pointwise log-likelihoods, and as sample
    statistics the divergences and each move's acceptance rate. The posterior includes the
    deterministic sites, which Pyro's `get_samples` leaves out. Needs the `arviz` extra.

    Args:
        mcmc: an `MCMC` that has run, with any kernel that has a model.
        coords: the labels along each dimension, such as `{"groups": names}`.
        dims: the names of some sites' dimensions. By default they are named after the plates.
    """
    record = private.record_of(mcmc)
    if record is None:
        raise ValueError("mcmc has no draws yet. Call `mcmc.run` first.")
    args, kwargs, diagnostics = record
    shape = (mcmc.num_chains, mcmc.num_samples)

    def over_draws(fn: Callable[[Values], Any], draws: Values) -> Any:
        with torch.no_grad():
            found = [
                fn({name: x[place] for name, x in draws.items()}) for place in np.ndindex(shape)
            ]
        return tree_map(lambda *parts: torch.stack(parts).unflatten(0, shape), *found)

    host = PyroHost(blocks.model_of(mcmc.kernel), args, kwargs)
    samples = mcmc.get_samples(group_by_chain=True)
    statistics = _statistics(diagnostics, shape)
    return results.inference_data(host, samples, statistics, over_draws, coords, dims)


def _statistics(chains: list[dict[str, Any]], shape: tuple[int, int]) -> dict[str, Any]:
    stats = {}
    for name, first in chains[0].items():
        if name == "divergences":
            stats["diverging"] = torch.zeros(shape, dtype=torch.bool)
            for row, chain in zip(stats["diverging"], chains, strict=True):
                row[chain[name]] = True
        elif isinstance(first, list) and all(name in chain for chain in chains):
            # Each chain has its own pilot run, so they may not all have made the same moves.
            stats[name] = torch.tensor([chain[name] for chain in chains])
    return stats
