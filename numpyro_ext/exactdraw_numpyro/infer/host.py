"""A NumPyro model with its arguments, as the core's `Host`."""

from collections.abc import Callable, Collection, Hashable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import init_to_feasible

from exactdraw.model import refusals, start
from exactdraw.model.families import Family, families_by_type
from exactdraw.model.host import Run, Simulation, Statement, Values
from exactdraw_numpyro import compiling, private
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.infer import tracing
from exactdraw_numpyro.staging import stage

_WRAPPERS = (dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution)
_FAMILIES = families_by_type(dist)
_MODERATE_RADIUS = 2


class NumPyroHost:
    """See `exactdraw.model.host.Host` for what each member means."""

    be: Any = JAX
    constraints = dist.constraints
    index_dtype = jnp.int32
    runs_in_python = False
    call_cost = 30_000
    biject_to = staticmethod(dist.biject_to)
    unvalidated = staticmethod(nullcontext)
    trace = staticmethod(tracing.trace)
    compile: Any = staticmethod(compiling.jit)

    def __init__(self, model: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self._model = model
        self._args = args
        self._kwargs = kwargs
        self.enumerated: set[str] = set()
        """The sites that are marked for NUTS to sum out."""
        self._simulate = compiling.jit(self._traced_simulation, runs_rarely=True)

    def example(self) -> Run:
        return self._example

    def run(self, values: Values) -> Run:
        return self._run(0, values)

    def simulate(self, key: Any, given: Values, moderate: Collection[str]) -> Simulation:
        return self._simulate(key, given, np.array([name in moderate for name in self._latent]))

    def initial_values(self, key: Any, strategy: Callable[..., Any]) -> Values:
        """What one of NumPyro's `init_strategy` functions makes of the continuous sites."""

        def choose(key: Array) -> Values:
            statements = self._run(key, {}, strategy).statements
            continuous = (name for name in self._latent if not statements[name].law.is_discrete)
            return {name: statements[name].value for name in continuous}

        return compiling.jit(choose, runs_rarely=True)(key)

    def signature(self) -> Hashable | None:
        """Equal for hosts with the same operations and data, and None if the data are traced."""

        def read(values: Values) -> list[Array]:
            return [statement.log_prob for statement in self.run(values).statements.values()]

        examples = {name: self._example.statements[name].value for name in self._latent}
        staged = stage(
            read, {n: jax.ShapeDtypeStruct(x.shape, x.dtype) for n, x in examples.items()}
        )
        if any(map(private.is_traced, staged.constants)):
            return None
        arrays = (jax.random.key_data(x) if _is_key(x) else x for x in staged.constants)
        return (
            tuple(self._example.statements),
            staged.program,
            *(np.asarray(x).tobytes() for x in arrays),
        )

    def can_differentiate(self, fn: Callable[..., Any], first: Values, second: Values) -> bool:
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (first, second))
        try:
            jax.eval_shape(jax.grad(fn), *shapes)
        except (NotImplementedError, ValueError):
            return False
        return True

    def zero(self, like: Any) -> Any:
        with private.outside_traces():
            return jnp.asarray(np.zeros((), like.dtype))

    def argument(self, x: Any, like: Any) -> Any:
        return np.asarray(x, like.dtype)

    def seed(self, key: Any) -> int:
        return int.from_bytes(np.asarray(jax.random.key_data(key)).tobytes())

    @cached_property
    def _example(self) -> Run:
        runs = []
        # The run's arrays are tracers that outlive their trace, and keep their shapes and dtypes.
        jax.eval_shape(lambda: runs.append(self._run(0, {}, _any_value)))
        return runs[0]

    @cached_property
    def _latent(self) -> list[str]:
        return [name for name, each in self._example.statements.items() if not each.observed]

    def _traced_simulation(self, key: Array, given: Values, is_moderate: Array) -> Simulation:
        def choose(site: dict[str, Any]) -> Array | None:
            if site["type"] != "sample" or site["is_observed"] or site["name"] in given:
                return None
            law = site["fn"]
            if site["name"] not in self._latent or law.support.is_discrete:
                return None
            key = site["kwargs"]["rng_key"]
            shape = site["kwargs"]["sample_shape"] + law.shape()
            bijection = dist.biject_to(law.support)
            uniform = JAX.uniform(key, bijection.inverse_shape(shape), jnp.zeros(()))
            moderate = bijection(_MODERATE_RADIUS * (2 * uniform - 1))
            try:
                drawn = law.sample(key, site["kwargs"]["sample_shape"])
            except NotImplementedError:  # An improper prior.
                return moderate
            return jnp.where(is_moderate[self._latent.index(site["name"])], moderate, drawn)

        return start.summarise(self, self._run(key, given, choose))

    def _run(self, key: Any, values: Values, choose: Callable[..., Any] | None = None) -> Run:
        model = handlers.substitute(
            handlers.seed(self._model, key), substitute_fn=partial(_multinomial_draw, values)
        )
        if choose is not None:
            model = handlers.substitute(model, substitute_fn=choose)
        with handlers.trace() as sites:
            try:
                handlers.substitute(model, data=values)(*self._args, **self._kwargs)
            except jax.errors.TracerBoolConversionError as error:
                raise refusals.branching(list(sites)) from error
        run = Run({}, {}, {})
        for name, site in sites.items():
            if site["type"] in ("sample", "deterministic"):
                rank = site["fn"].event_dim if "fn" in site else 0
                run.plates[name] = {
                    plate.dim - rank: plate.name for plate in site["cond_indep_stack"]
                }
            if site["type"] == "sample":
                run.statements[name] = _statement(site)
                if site["infer"].get("enumerate") == "parallel" and not site["is_observed"]:
                    self.enumerated.add(name)
            elif site["type"] == "deterministic":
                run.deterministic[name] = site["value"]
            elif site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise refusals.subsampling(name)
        return run


def _any_value(site: dict[str, Any]) -> Array | None:
    is_latent = site["type"] == "sample" and not site["is_observed"]
    if not is_latent or site["fn"].support.is_discrete or isinstance(site["fn"], dist.Delta):
        return None
    try:
        return init_to_feasible(site)
    except NotImplementedError:  # The support has no transform, for which the core refuses it.
        return None


def _multinomial_draw(given: Values, site: dict[str, Any]) -> Array | None:
    """A draw of a Multinomial with a traced total, for which NumPyro would want an upper limit."""
    if site["type"] != "sample" or site["is_observed"] or site["name"] in given:
        return None
    law = site["fn"]
    while isinstance(law, _WRAPPERS):
        law = law.base_dist
    if _FAMILIES.get(type(law)) is not Family.MULTINOMIAL or not private.is_traced(law.total_count):
        return None
    shape = site["kwargs"]["sample_shape"] + site["fn"].shape()
    total = jnp.broadcast_to(law.total_count, shape[:-1])
    key = site["kwargs"]["rng_key"]
    return jax.random.multinomial(key, total, jnp.broadcast_to(law.probs, shape)).astype(int)


def _is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _statement(site: dict[str, Any]) -> Statement:
    law = site["fn"]
    value = jnp.asarray(site["value"])
    scale = 1.0 if site["scale"] is None else site["scale"]
    log_prob = unscaled = JAX.as_float(law.log_prob(value))
    if site["scale"] is not None:
        log_prob = jnp.where(jnp.asarray(scale) == 0, 0.0, scale * log_prob)
    weight = _per_element(scale, law)
    while isinstance(law, _WRAPPERS):
        if isinstance(law, dist.MaskedDistribution):
            weight = weight * _per_element(private.mask_of(law), law)
        law = law.base_dist
    family = _FAMILIES.get(type(law))
    return Statement(
        value, site["is_observed"], log_prob, unscaled, law, law.support, family, weight
    )


def _per_element(factor: Any, law: dist.Distribution) -> Array:
    return jnp.reshape(jnp.asarray(factor), jnp.shape(factor) + (1,) * law.event_dim)
