"""A plan of the core's moves as a NumPyro kernel, alone or as a block of `Gibbs`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from numpyro.infer.gibbs import GIBBS_SITES_KWARG
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import identity, is_prng_key

from exactdraw.backend import Array, Key
from exactdraw.gibbs import start
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.planner import Plan
from exactdraw.gibbs.sites import CONTINUOUS
from exactdraw.gibbs.sweep import Chain, Statistics, Sweep, report
from exactdraw_numpyro.infer.host import NumPyroHost


@jax.tree_util.register_static
@dataclass(frozen=True)
class Schedule:
    plan: Plan
    num_warmup: int


class State(NamedTuple):
    """All that a chain needs to go on, so that the kernel itself remembers nothing."""

    z: Values
    diverging: Array
    stats: Statistics
    i: Array
    tuning: tuple[Any, ...]
    by_move: tuple[Statistics, ...]
    rng_key: Key
    started: Array
    """False if no valid starting point was found where raising is impossible."""
    schedule: Schedule


# Vectorised chains share one step counter, so that they skip the work of warm-up together.
_CHAIN_AXES = State(0, 0, 0, None, 0, 0, 0, 0, None)  # type: ignore[arg-type]


def read_model(model: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Model, Values]:
    """Trace the model with these very arguments. Also returns the sites of the other blocks."""
    kwargs = dict(kwargs or {})
    siblings = kwargs.pop(GIBBS_SITES_KWARG, {})
    return Model(NumPyroHost(model, args, kwargs)), siblings


class Kernel(MCMCKernel):
    """A subclass says which moves update the sites that it is given."""

    sample_field = "z"
    default_fields = ("z", "diverging", "stats")
    # `MCMC` repeats `init` before it resumes a chain unless this is set.
    _sample_fn = True

    def __init__(self, model: Callable[..., Any]) -> None:
        if not callable(model):
            raise ValueError(f"model must be a function with `sample` statements, not {model!r}.")
        self.model = model

    def plan(self, model: Model, names: Sequence[str]) -> Plan:
        raise NotImplementedError

    def init(
        self,
        rng_key: Key,
        num_warmup: int,
        init_params: Values | None = None,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> State:
        model, siblings = read_model(self.model, model_args, model_kwargs)
        names = [name for name in model.sites if name not in siblings]
        is_block = GIBBS_SITES_KWARG in (model_kwargs or {})
        if is_block:
            _check_block(model, names)
        schedule = Schedule(self.plan(model, names), num_warmup)
        sweep = Sweep(model, schedule.plan, num_warmup)
        # `Gibbs` fills in draws from the prior, which may be far too wild to start from. So a
        # block's values are only hints, and must suit the moderate values that NUTS will pick.
        fixed = () if is_block else tuple(init_params or ())
        hints = {n: x for n, x in siblings.items() if model.sites[n].kind not in CONTINUOUS}

        def begin(key: Key, given: Values) -> tuple[State, dict[str, Array]]:
            key, search_key, init_key = jax.random.split(key, 3)
            values = start.search(model, search_key, start.check_given(model, given), fixed)
            chain, started = sweep.init(init_key, values), start.is_valid(model, values)
            state = _state(chain, names, jnp.array(0), key, started, schedule)
            return state, start.faults(model, values)

        if not is_prng_key(rng_key):
            begin = jax.vmap(begin, out_axes=(_CHAIN_AXES, 0))
        state, faults = jax.jit(begin)(rng_key, {**hints, **(init_params or {})})
        start.require_valid(model, faults, fixed)
        return state

    def sample(self, state: State, model_args: Any = (), model_kwargs: Any = None) -> State:
        model, siblings = read_model(self.model, model_args, model_kwargs)
        sweep = Sweep(model, state.schedule.plan, state.schedule.num_warmup)

        def advance(state: State) -> State:
            key, step_key = jax.random.split(state.rng_key)
            values = start.check_given(model, {**siblings, **state.z})
            chain = sweep.step(step_key, Chain(values, state.tuning, state.by_move), state.i)
            return _state(chain, list(state.z), state.i + 1, key, state.started, state.schedule)

        if is_prng_key(state.rng_key):
            return advance(state)
        return jax.vmap(advance, in_axes=(_CHAIN_AXES,), out_axes=_CHAIN_AXES)(state)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Values], Values]:
        def with_deterministic(values: Values) -> Values:
            model, _ = read_model(self.model, model_args, model_kwargs)
            return {**values, **model.derived(values)}

        return with_deterministic

    def get_constrain_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Values], Values]:
        return identity

    def refresh(self, state: State, model_args: Any, model_kwargs: Any) -> State:
        return state

    def wrap_model(self, wrapper: Callable[..., Any]) -> Self:
        kernel = copy.copy(self)
        kernel.model = wrapper(self.model)
        return kernel


def _state(
    chain: Chain, names: Sequence[str], i: Array, key: Key, started: Array, schedule: Schedule
) -> State:
    diverging, stats = report(schedule.plan, chain.statistics)
    z = {name: jnp.where(started, chain.values[name], _blank(chain.values[name])) for name in names}
    return State(
        z, jnp.asarray(diverging), stats, i, chain.tuning, chain.statistics, key, started, schedule
    )


def _blank(like: Array) -> float:
    return jnp.nan if jnp.issubdtype(like.dtype, jnp.floating) else -1


def _check_block(model: Model, names: Sequence[str]) -> None:
    """Refuse what the other blocks of NumPyro's `Gibbs` would silently get wrong."""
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
