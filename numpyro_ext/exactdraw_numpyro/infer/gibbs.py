"""NumPyro's `Gibbs`, with every block on exactdraw's reading of the model."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import infer
from numpyro.infer import HMC, init_to_uniform
from numpyro.infer.gibbs import GibbsState
from numpyro.util import is_prng_key

from exactdraw.gibbs import plan
from exactdraw.gibbs.blocks import partition
from exactdraw.gibbs.rules import Planning
from exactdraw.gibbs.update import Update
from exactdraw.model.host import Values
from exactdraw_numpyro import private
from exactdraw_numpyro.infer import starting
from exactdraw_numpyro.infer.kernel import Kernel, item, split_arguments
from exactdraw_numpyro.infer.nuts import Nuts


class _State(GibbsState):
    __slots__ = ()

    @property
    def diverging(self) -> Array:
        flags = (getattr(state, "diverging", False) for state in self.block_states)
        return reduce(jnp.logical_or, flags, jnp.asarray(False))

    def __getitem__(self, index: Any) -> Any:
        return item(self, index, "'block_states.<number of a block>.stats'")


class _HostBlock(Kernel):
    """A user's NUTS or HMC, on the constrained scale and with the mass beyond the dtype's reach."""

    def __init__(self, kernel: HMC) -> None:
        strategy = private.init_strategy_of(kernel)
        super().__init__(
            kernel.model, init_strategy=None if strategy is init_to_uniform else strategy
        )
        self._kernel = kernel

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.by_user(planning, names, partial(Nuts, kernel=self._kernel))


class Gibbs(infer.Gibbs):
    """Updates the blocks of a model's sites in turn.

    It is `numpyro.infer.Gibbs`, but it searches for a start that suits all blocks, takes
    `init_params` on the constrained scale and for any of the sites, and reports divergences.

    Args:
        blocks: pairs of a kernel and its sites. The sites are names, a function that picks names
            from a trace, or None for all that are left.

    Example:
        >>> def model():
        ...     scale = numpyro.sample("scale", dist.HalfNormal(1))
        ...     numpyro.sample("theta", dist.Normal(0, scale).expand([5]))
        >>> kernel = ed.Gibbs([(ed.ARS(model), ["theta"]), (NUTS(model), None)])
        >>> [line.split()[2] for line in ed.explain(kernel).splitlines()]
        ['sampler', 'NUTS', 'ARS']
    """

    _state_cls = _State

    def __init__(self, blocks: Sequence[tuple[Any, Any]]) -> None:
        infer.Gibbs(blocks)  # Its checks come first.
        super().__init__(
            [(_HostBlock(k) if isinstance(k, HMC) else k, sites) for k, sites in blocks]
        )
        self._reader = Kernel(self.model)

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Values | None,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> Any:
        arguments, enclosing = split_arguments(model_args, model_kwargs)
        if enclosing is None and is_prng_key(rng_key):
            init_params = self._start(rng_key, init_params or {}, arguments)
        # The host first runs the model on draws from the prior, which under vague priors are no
        # valid parameters. It checks no parameter that is traced.
        begin = partial(
            super().init, num_warmup=num_warmup, model_args=model_args, model_kwargs=model_kwargs
        )
        return jax.jit(lambda key, values: begin(key, init_params=values))(rng_key, init_params)

    @property
    def default_fields(self) -> tuple[str, ...]:
        own = [k for k, (kernel, _) in enumerate(self.blocks) if isinstance(kernel, Kernel)]
        return ("z", "diverging", *(f"block_states.{k}.stats" for k in own))

    def _start(self, key: Array, given: Values, arguments: Any) -> Values:
        sampler = self._reader.sampler_for(arguments)
        host: Any = sampler.model.host
        shares = share_out(self, list(sampler.model.sites), arguments)
        chosen: Values = {}
        for (kernel, _), share in zip(self.blocks, shares, strict=True):
            if strategy := getattr(kernel, "init_strategy", None):
                found = host.initial_values(key, strategy)
                chosen |= {name: found[name] for name in share if name in found}
        found = starting.values(sampler.model, sampler.probe, key, chosen | given, None)
        return {name: x for name, x in found.items() if name not in host.enumerated}


def share_out(kernel: infer.Gibbs, names: Sequence[str], arguments: Any) -> list[list[str]]:
    """The sites of each block."""

    def request(sites: Sequence[str] | Callable[..., Any] | None) -> Sequence[str] | None:
        if not callable(sites):
            return sites
        return sites(infer.gibbs.prototype_trace(kernel.model, jax.random.key(0), *arguments))

    return partition(names, [request(sites) for _, sites in kernel.blocks])
