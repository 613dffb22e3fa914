"""A Gibbs sampler for Pyro, with the signature of NumPyro's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyro.infer import HMC
from pyro.infer.autoguide import init_to_uniform

from exactdraw.gibbs import blocks as sharing
from exactdraw.gibbs import plan
from exactdraw.gibbs.rules import Planning
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model import start
from exactdraw.model.host import Function, Values
from exactdraw.model.model import Model
from exactdraw_pyro import private
from exactdraw_pyro.infer.host import PyroHost
from exactdraw_pyro.infer.kernel import Kernel
from exactdraw_pyro.infer.nuts import Nuts


class CustomGibbs:
    """A block of `Gibbs` that you update yourself.

    Args:
        gibbs_fn: called as `gibbs_fn(gibbs_sites=..., hmc_sites=...)`, with dicts of the current
            values of the block's sites and of all other latent sites. It returns a dict of new
            values for the block's sites, drawn from their full conditional.
    """

    def __init__(self, gibbs_fn: Callable[..., Values]) -> None:
        if not callable(gibbs_fn):
            raise ValueError(f"gibbs_fn must be a function, not {gibbs_fn!r}.")
        self.gibbs_fn = gibbs_fn


class _Custom(Update):
    label = "CustomGibbs"

    def __init__(self, model: Model, sites: Sequence[str], gibbs_fn: Callable[..., Values]) -> None:
        super().__init__(model, sites, sharing.BY_USER)
        self._gibbs_fn = gibbs_fn

    def compile(self, fn: Function) -> Function:
        return fn

    def step(self, key: Any, values: Any, tuning: Any, clock: Clock) -> Step:
        own = {name: values[name].clone() for name in self.sites}
        others = {name: values[name].clone() for name in self.model.sites if name not in own}
        new = self._gibbs_fn(gibbs_sites=own, hmc_sites=others)
        if set(new) != set(own):
            raise ValueError(
                f"gibbs_fn must return the sites {sorted(own)}, but gave {sorted(new)}."
            )
        return Step(start.check_given(self.model, new), tuning, {})


class _HostBlock(Kernel):
    """A user's NUTS or HMC."""

    def __init__(self, kernel: HMC) -> None:
        strategy = private.init_strategy_of(kernel)
        super().__init__(
            kernel.model, init_strategy=None if strategy is init_to_uniform else strategy
        )
        self._kernel = kernel

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.by_user(planning, names, partial(Nuts, kernel=self._kernel))


class Gibbs(Kernel):
    """Updates the blocks of a model's sites in turn.

    Args:
        blocks: pairs of a kernel and its sites. The kernel is one of exactdraw's, Pyro's `NUTS` or
            `HMC`, or a `CustomGibbs`. The sites are names, a function that picks names from a
            trace, or None for all that are left.
    """

    def __init__(self, blocks: Sequence[tuple[Any, Any]]) -> None:
        self.blocks = tuple(blocks)
        for block in self.blocks:
            _check(block)
        if sum(sites is None for _, sites in self.blocks) > 1:
            raise ValueError("At most one block may have None as its sites.")
        models = [sharing.model_of(k) for k, _ in self.blocks if not isinstance(k, CustomGibbs)]
        if not models or any(model != models[0] for model in models):
            raise ValueError("The blocks must be built on one and the same model.")
        super().__init__(models[0])

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        # A block's conditional moves with the other blocks, so it learns as the chain warms up.
        planning = replace(planning, settings=replace(planning.settings, pilot=False))
        updates: list[Update] = []
        for kernel, share in self._shares(planning.model.host, names):
            if isinstance(kernel, CustomGibbs):
                updates.append(_Custom(planning.model, share, kernel.gibbs_fn))
            else:
                updates += kernel.plan(planning, share)
        return updates

    def strategic_values(self, host: PyroHost, names: Sequence[str]) -> Values:
        values: Values = {}
        for kernel, share in self._shares(host, names):
            values |= (
                {} if isinstance(kernel, CustomGibbs) else kernel.strategic_values(host, share)
            )
        return values

    def _shares(self, host: Any, names: Sequence[str]) -> list[tuple[Any, list[str]]]:
        """Each block that has any sites, and those sites."""
        requests = [sites(host.sites()) if callable(sites) else sites for _, sites in self.blocks]
        kernels = [_HostBlock(k) if isinstance(k, HMC) else k for k, _ in self.blocks]
        shares = zip(kernels, sharing.partition(names, requests), strict=True)
        return [(kernel, share) for kernel, share in shares if share]


def _check(block: Any) -> None:
    if not (isinstance(block, tuple) and len(block) == 2):
        raise ValueError(f"Each block must be a pair (kernel, sites), not {block!r}.")
    kernel, sites = block
    if not isinstance(kernel, Kernel | HMC | CustomGibbs):
        raise ValueError(
            f"{kernel!r} cannot be a block. Use an exactdraw kernel, NUTS, HMC or CustomGibbs."
        )
    if isinstance(sites, str) or not (sites is None or callable(sites) or len(sites)):
        raise ValueError(f"sites must be a list of names, a function or None, not {sites!r}.")
