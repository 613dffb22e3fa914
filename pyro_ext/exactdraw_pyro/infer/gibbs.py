"""A Gibbs sampler for Pyro, with the signature of NumPyro's."""

from collections.abc import Callable, Sequence
from typing import Any

from pyro.infer import HMC

from exactdraw.backend import Key
from exactdraw.gibbs import blocks as sharing
from exactdraw.gibbs import planner, start
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.sites import CONTINUOUS
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task
from exactdraw_pyro.infer.kernel import Kernel
from exactdraw_pyro.infer.nuts import Nuts


class CustomGibbs:
    """A block of `Gibbs` that calls `gibbs_fn(gibbs_sites=..., hmc_sites=...)`.

    The arguments are dicts of the current values of the block's sites and of all other latent
    sites. The function returns new values for the block's sites.
    """

    def __init__(self, gibbs_fn: Callable[..., Values]) -> None:
        if not callable(gibbs_fn):
            raise ValueError(f"gibbs_fn must be a function, not {gibbs_fn!r}.")
        self.gibbs_fn = gibbs_fn


class _Custom(Move):
    label = "CustomGibbs"

    def step(
        self, key: Key, values: Values, tuning: Any, clock: Clock
    ) -> tuple[Values, Any, Statistics]:
        own = {name: values[name].clone() for name in self.task.sites}
        others = {name: values[name].clone() for name in self.model.sites if name not in own}
        new = self.task.options(gibbs_sites=own, hmc_sites=others)
        if set(new) != set(own):
            raise ValueError(
                f"gibbs_fn must return the sites {sorted(own)}, but gave {sorted(new)}."
            )
        return {**values, **start.check_given(self.model, new)}, tuning, {}


class _Hmc(Nuts):
    label = "HMC"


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

    def plan(self, model: Model, names: Sequence[str]) -> planner.Plan:
        host: Any = model.host
        wishes = [wish(host.sites({}).nodes) if callable(wish) else wish for _, wish in self.blocks]
        shares = zip(self.blocks, sharing.partition(names, wishes), strict=True)
        return tuple(
            task for (kernel, _), share in shares if share for task in plan_of(kernel, model, share)
        )


def plan_of(kernel: Any, model: Model, names: Sequence[str]) -> planner.Plan:
    if isinstance(kernel, Kernel):
        return kernel.plan(model, names)
    if isinstance(kernel, CustomGibbs):
        return (Task(_Custom, tuple(names), sharing.BY_USER, kernel.gibbs_fn),)
    planner.require_kind(model, names, CONTINUOUS, "A NUTS or HMC block updates continuous sites")
    return (Task(_Hmc if type(kernel) is HMC else Nuts, tuple(names), sharing.BY_USER, kernel),)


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
