"""Starting chains under each of NumPyro's chain methods.

The search for a start and the pilot run are driven by Python, so they need concrete keys. Chains
whose keys are traced, as under `pmap`, each go on from one of a few runs with fixed keys.
"""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import io_callback
from numpyro.util import is_prng_key

from exactdraw.gibbs.sampler import Sampler
from exactdraw.gibbs.sweep import Chain
from exactdraw.model import refusals, start, summing
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.verification import Probe
from exactdraw_numpyro.private import is_traced, outside_traces

_SHARED_RUNS = 4

Strategy = Callable[..., Any] | None


def chains(
    sampler: Sampler, key: Array, given: Values, num_warmup: int, strategy: Strategy
) -> Chain:
    """One chain, or a batch of them for a batch of keys and of `given` values."""
    model = sampler.model

    def on_traced_data(key: Array, given: Values) -> Chain:
        given = _with_strategy(model, key, given, strategy)
        values = start.search_traced(model, key, given, _in_numpy)
        _warn_unless_sound(model, values)
        return sampler.sweep().init(key, values, num_warmup)

    def one(key: Array, given: Values) -> Chain:
        return sampler.start(key, _with_strategy(model, key, given, strategy), num_warmup)

    if sampler.probe is None:
        return (on_traced_data if is_prng_key(key) else jax.vmap(on_traced_data))(key, given)
    is_concrete = not any(map(is_traced, jax.tree.leaves((key, given))))
    with outside_traces():
        if is_concrete and is_prng_key(key):
            return one(key, given)
        if is_concrete:
            first = range(min(len(key), _SHARED_RUNS))
            runs = [one(key[k], {name: x[k] for name, x in given.items()}) for k in first]
        else:
            runs = [one(jax.random.key(k), {}) for k in range(_SHARED_RUNS)]
        stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *runs)
    if is_concrete and len(runs) == len(key):
        return stacked

    def pick(key: Array, given: Values) -> Chain:
        number = jax.random.randint(key, (), 0, len(runs))
        chain = jax.tree.map(lambda x: x[number], stacked)
        return chain._replace(values=_if_sound(model, given, chain.values))

    return (pick if is_prng_key(key) else jax.vmap(pick))(key, given)


def block(sampler: Sampler, key: Array, hints: Values, num_warmup: int) -> Chain:
    """The chain of one block of `Gibbs`. The `hints` may be wild draws from the prior."""
    model = sampler.model
    if sampler.probe is None:
        fallback = start.search_traced(model, key, {}, _in_numpy)
    else:
        with outside_traces():
            search_key = jax.random.key(0) if is_traced(key) else key
            fallback = start.search(sampler.probe, search_key, {})[0]
            sampler.connected(search_key, [fallback])

    def begin(key: Array, hints: Values, fallback: Values) -> Chain:
        values = _if_sound(model, hints, fallback)
        if sampler.probe is None:
            _warn_unless_sound(model, values)
        return sampler.sweep().init(key, values, num_warmup)

    return jax.jit(begin)(key, hints, fallback)


def values(
    model: Model, probe: Probe | None, key: Array, given: Values, strategy: Strategy
) -> Values:
    """Sound values for every site, which keep the `given` ones."""
    if probe is None or any(map(is_traced, jax.tree.leaves((key, given)))):
        given = _with_strategy(model, key, given, strategy)
        found = start.search_traced(model, key, given, None if probe else _in_numpy)
        if probe is None:
            return found
        with outside_traces():
            fallback = start.search(probe, jax.random.key(0), {})[0]
        return _if_sound(model, found, fallback)
    with outside_traces():
        return start.search(probe, key, _with_strategy(model, key, given, strategy))[0]


def resumed(model: Model, key: Array, old: Values) -> Values:
    """The values of a chain that goes on with other data, or a new start if those rule them out."""
    old = start.check_given(model, old)
    return jax.lax.cond(
        start.is_sound(model, old),
        lambda: old,
        lambda: start.search_traced(model, key, {}, _in_numpy),
    )


def _in_numpy(fn: Callable[..., np.ndarray], like: Array, *others: Array) -> Array:
    def call(*arrays: Array) -> np.ndarray:
        return fn(*map(np.asarray, arrays)).astype(like.dtype)

    result = jax.ShapeDtypeStruct(like.shape, like.dtype)
    return jax.pure_callback(call, result, like, *others, vmap_method="sequential")


def _warn_unless_sound(model: Model, values: Values) -> None:
    """Name the statements at fault as the program runs. An error would end a whole batch."""
    sites = [term.site for term in model.terms]

    def warn(is_finite: Array) -> None:
        if faulty := [sites[k] for k in np.flatnonzero(~np.asarray(is_finite))]:
            warnings.warn(refusals.no_traced_start(dict.fromkeys(faulty)), stacklevel=1)

    vectors = summing.arrays(model, values, model.terms)
    io_callback(warn, None, jnp.array([jnp.isfinite(x).all() for x in vectors], bool))


def _with_strategy(model: Model, key: Array, given: Values, strategy: Strategy) -> Values:
    host: Any = model.host
    return start.check_given(
        model, (host.initial_values(key, strategy) if strategy else {}) | given
    )


def _if_sound(model: Model, wanted: Values, fallback: Values) -> Values:
    if not wanted:
        return fallback
    values = fallback | start.check_given(model, wanted)
    is_sound = start.is_sound(model, values)
    return {name: jnp.where(is_sound, values[name], fallback[name]) for name in fallback}
