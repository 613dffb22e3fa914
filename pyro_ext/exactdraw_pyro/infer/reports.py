"""What a kernel will do, and what a run did."""

from typing import Any

import torch
from pyro.infer import MCMC

from exactdraw.gibbs import blocks, results
from exactdraw.gibbs.model import Model
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.infer.host import PyroHost
from exactdraw_pyro.infer.kernel import Kernel


def explain(kernel: Any, *args: Any, **kwargs: Any) -> str:
    """A table of each latent site, the samplers that will move it, and why."""
    model = Model(PyroHost(blocks.model_of(kernel), args, kwargs))
    names = list(model.sites)
    if isinstance(kernel, Kernel):
        return blocks.describe(model, blocks.assignments(kernel.plan(model, names)))
    return blocks.describe(model, [blocks.Assignment(type(kernel).__name__, names, blocks.BY_USER)])


def to_arviz(mcmc: MCMC) -> Any:
    """A finished run for ArviZ, with divergences and log-likelihoods."""
    if mcmc._samples is None:
        raise ValueError("mcmc has no draws yet. Call `mcmc.run` first.")
    samples, shape = mcmc.get_samples(group_by_chain=True), (mcmc.num_chains, mcmc.num_samples)
    host = PyroHost(blocks.model_of(mcmc.kernel), mcmc._args, mcmc._kwargs)
    statements = host.example().statements
    observed = {name: s.value for name, s in statements.items() if results.has_data(s)}
    pointwise = {}
    if all(s.observed or name in samples for name, s in statements.items()):
        model = Model(host)
        fields = [("log_prob", name) for name in observed]
        with torch.no_grad():
            draws = [
                model.get({name: samples[name][chain, k] for name in model.sites}, *fields)
                for chain in range(shape[0])
                for k in range(shape[1])
            ]
        for name, terms in zip(observed, zip(*draws, strict=True), strict=True):
            pointwise[name] = torch.stack(terms).unflatten(0, shape)
    return results.inference_data(
        TORCH,
        posterior=samples,
        observed_data=observed,
        log_likelihood=pointwise,
        sample_stats=_statistics(mcmc._diagnostics, shape),
    )


def _statistics(chains: list[dict[str, Any]], shape: tuple[int, int]) -> dict[str, Any]:
    stats = {}
    for name, first in chains[0].items():
        if name == "divergences":
            stats["diverging"] = torch.zeros(shape, dtype=torch.bool)
            for row, chain in zip(stats["diverging"], chains, strict=True):
                row[chain[name]] = True
        elif isinstance(first, list):
            stats[name] = torch.tensor([chain[name] for chain in chains])
    return stats
