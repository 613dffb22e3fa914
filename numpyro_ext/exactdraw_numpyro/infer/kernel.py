"""A plan of the core's updates as a NumPyro kernel, alone or as a block of `Gibbs`."""

import copy
import uuid
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.gibbs import GIBBS_SITES_KWARG
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import identity, is_prng_key

from exactdraw.gibbs.rules import Planning, Settings
from exactdraw.gibbs.sampler import Sampler
from exactdraw.gibbs.sweep import Chain
from exactdraw.gibbs.update import Clock, Statistics, Update
from exactdraw.model import start
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import CONTINUOUS
from exactdraw_numpyro.infer import starting
from exactdraw_numpyro.infer.host import NumPyroHost
from exactdraw_numpyro.infer.nuts import Nuts
from exactdraw_numpyro.infer.schedule import Schedule, are_equal
from exactdraw_numpyro.private import outside_traces


class State(NamedTuple):
    """All that a chain needs to go on."""

    z: Values
    diverging: Array
    stats: Statistics
    i: Array
    tuning: tuple[Any, ...]
    rng_key: Array
    started: Array
    """False if no valid starting point was found where raising is impossible."""
    schedule: Schedule

    def __getitem__(self, index: Any) -> Any:
        return item(self, index, f"'stats', which holds {sorted(self.stats)}")


def item(state: tuple[Any, ...], index: Any, other_fields: str) -> Any:
    """`state[index]`, which is also how NumPyro asks for an extra field that is no attribute."""
    if isinstance(index, str):
        raise ValueError(
            f"There is no extra field {index!r}. The kernel has 'diverging' and {other_fields}."
        )
    return tuple.__getitem__(state, index)


# Vectorised chains share one counter, so that they skip the work of warm-up together.
_CHAIN_AXES = State(0, 0, 0, None, 0, 0, 0, None)  # type: ignore[arg-type]


def split_arguments(args: Any, kwargs: Any) -> tuple[tuple[Any, dict[str, Any]], Values | None]:
    """The model's own arguments, and the sites of the other blocks if the kernel is one."""
    kwargs = dict(kwargs or {})
    siblings = kwargs.pop(GIBBS_SITES_KWARG, None)
    return (tuple(args), kwargs), siblings


class Kernel(MCMCKernel):
    """A subclass says which updates move the sites that it is given."""

    sample_field = "z"
    default_fields = ("z", "diverging", "stats")
    # `MCMC` repeats `init` before it resumes a chain unless this is set.
    _sample_fn = True

    def __init__(
        self, model: Callable[..., Any], *, init_strategy: Callable[..., Any] | None = None
    ) -> None:
        if not callable(model):
            raise ValueError(f"model must be a function with `sample` statements, not {model!r}.")
        self.model = model
        self.init_strategy = init_strategy
        self._latest: tuple[Hashable, Hashable, Sampler] | None = None

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        raise NotImplementedError

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Values | None = None,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> State:
        arguments, siblings = split_arguments(model_args, model_kwargs)
        token, sampler = self._sampler(arguments, siblings)
        if siblings is None:
            chain = starting.chains(
                sampler, rng_key, init_params or {}, num_warmup, self.init_strategy
            )
        else:
            _check_block(sampler)
            chain = starting.block(
                sampler, rng_key, {**siblings, **(init_params or {})}, num_warmup
            )
        kept = (None, None) if token is None else (arguments, sampler)
        schedule = Schedule(token, sampler.settings, num_warmup, *kept)

        def begin(key: Array, chain: Chain) -> State:
            started = start.is_sound(sampler.model, chain.values) if token is None else True
            next_key = jax.random.fold_in(key, 1)
            return _state(
                chain, sampler.names, jnp.array(0), next_key, jnp.asarray(started), schedule
            )

        if not is_prng_key(rng_key):
            begin = jax.vmap(begin, out_axes=_CHAIN_AXES)
        return jax.jit(begin)(rng_key, chain)

    def sample(self, state: State, model_args: Any = (), model_kwargs: Any = None) -> State:
        arguments, siblings = split_arguments(model_args, model_kwargs)
        sweep = self._sweep(state.schedule, arguments, siblings)

        def advance(state: State) -> State:
            key, sweep_key = NumPyroHost.be.split(state.rng_key)
            chain = Chain(
                {**(siblings or {}), **state.z}, state.tuning, state.diverging, state.stats
            )
            chain = sweep(sweep_key, chain, state.i)
            return _state(chain, list(state.z), state.i + 1, key, state.started, state.schedule)

        if is_prng_key(state.rng_key):
            return advance(state)
        return jax.vmap(advance, in_axes=(_CHAIN_AXES,), out_axes=_CHAIN_AXES)(state)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Values], Values]:
        host = NumPyroHost(self.model, *split_arguments(model_args, model_kwargs)[0])
        return lambda values: {**values, **host.run(values).deterministic}

    def get_constrain_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Values], Values]:
        return identity

    def get_diagnostics_str(self, state: State) -> str:
        shown = {name: x for name, x in state.stats.items() if name.endswith(("rate", "steps"))}
        return " ".join(f"{name}={float(x):.2g}" for name, x in list(shown.items())[:2])

    def refresh(self, state: State, model_args: Any, model_kwargs: Any) -> State:
        return state

    def wrap_model(self, wrapper: Callable[..., Any]) -> Self:
        kernel = copy.copy(self)
        kernel.model = wrapper(self.model)
        return kernel

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def sampler_for(self, arguments: Any) -> Sampler:
        """The sampler of the whole model with these arguments."""
        return self._sampler(arguments, None)[1]

    def _sampler(self, arguments: Any, siblings: Values | None) -> tuple[Hashable, Sampler]:
        """The sampler for these arguments and a token for it, which is None if they are traced.

        The model is traced anew each time, as it may close over data or handlers that have changed.
        """
        host = NumPyroHost(self.model, *arguments)
        signature = host.signature()
        if signature is None:
            return None, self._build(Model(host), siblings)
        signature = (signature, None if siblings is None else tuple(siblings))
        if self._latest is None or self._latest[0] != signature:
            with outside_traces():
                probe = start.verified(Model(host), jax.random.key(0))
                self._latest = (signature, uuid.uuid4(), self._build(probe.model, siblings, probe))
        return self._latest[1:]

    def _build(self, model: Model, siblings: Values | None, probe: Any = None) -> Sampler:
        names = [name for name in model.sites if name not in (siblings or ())]
        pilot = probe is not None and siblings is None
        return Sampler(model, self.plan, names, Nuts, probe, pilot=pilot)

    def _sweep(
        self, schedule: Schedule, arguments: Any, siblings: Values | None
    ) -> Callable[..., Chain]:
        """The function that takes a key, a chain and its counter to the next chain."""

        def as_planned(key: Array, chain: Chain, i: Array) -> Chain:
            own = arguments if schedule.identity is None else schedule.arguments
            sampler = schedule.sampler or self._sampler(own, siblings)[1]
            return sampler.step(key, chain, i, schedule.num_warmup, schedule.settings)

        # The tuning, and even the plan, may not suit other data. ARS and exact draws need neither.
        def on_other_data(key: Array, chain: Chain, i: Array) -> Chain:
            sampler = self._build(Model(NumPyroHost(self.model, *arguments)), siblings)
            sweep = sampler.sweep(Settings(pilot=False, adapts=False))
            search_key, key = NumPyroHost.be.split(key)
            values = starting.resumed(sampler.model, search_key, chain.values)
            values = sweep.step(key, sweep.init(key, values, 0), Clock(i, 0)).values
            return chain._replace(
                values=_blank_unless(start.is_sound(sampler.model, values), values)
            )

        is_same = schedule.identity is None or are_equal(schedule.arguments, arguments)
        if isinstance(is_same, bool):
            return as_planned if is_same else on_other_data
        return lambda *state: jax.lax.cond(is_same, as_planned, on_other_data, *state)


def _state(
    chain: Chain, names: Sequence[str], i: Array, key: Array, started: Array, schedule: Schedule
) -> State:
    z = {name: chain.values[name] for name in names}
    if schedule.identity is None:
        z = _blank_unless(started, z)
    return State(z, chain.diverging, chain.statistics, i, chain.tuning, key, started, schedule)


def _blank_unless(is_sound: Array, values: Values) -> Values:
    return {
        name: jnp.where(is_sound, x, jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else -1)
        for name, x in values.items()
    }


def _check_block(sampler: Sampler) -> None:
    """Refuse what the other blocks of NumPyro's `Gibbs` would silently get wrong."""
    model, names = sampler.model, sampler.names
    if summed_out := sorted(model.host.enumerated):  # type: ignore[attr-defined]
        raise ValueError(
            f"Sites {summed_out} are marked for enumeration, which an exactdraw block cannot sum "
            "out. Remove the mark and give them a block, or use AutoGibbs."
        )
    for name, site in model.sites.items():
        across = [p for p in model.support_parents(name) if (p in names) != (name in names)]
        if across and site.kind in CONTINUOUS:
            raise ValueError(
                f"The support of site {name!r} depends on {sorted(across)} in another block, which "
                "Gibbs cannot follow. Use AutoGibbs, or put these sites in one block."
            )
