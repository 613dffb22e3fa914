"""A NumPyro model with its arguments, as the core's `Host`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import init_to_feasible

from exactdraw.backend import Array, Key, Shape
from exactdraw.gibbs import refusals
from exactdraw.gibbs.model import Fn, Run, Values
from exactdraw.gibbs.sites import Statement
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.infer import tracing

_WRAPPERS = (dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution)


class NumPyroHost:
    be = JAX
    biject_to = staticmethod(dist.biject_to)
    trace = staticmethod(tracing.trace)
    traceable = True
    trials_at_once = 4

    def __init__(self, model: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self._model, self._args, self._kwargs = model, args, kwargs
        self.enumerated: set[str] = set()
        """The sites that are marked for NUTS to sum out."""

    def example(self) -> Run:
        runs = []
        # The run's arrays are tracers that outlive their trace, and keep their shapes and dtypes.
        jax.eval_shape(lambda: runs.append(self._run(substitute_fn=init_to_feasible)))
        return runs[0]

    def run(self, values: Values) -> Run:
        return self._run(data=values)

    def zero(self, like: Array) -> Array:
        with jax.ensure_compile_time_eval():
            return jnp.zeros((), like.dtype)

    def draw(self, key: Key, law: Any, shape: Shape) -> Array:
        return law.expand(shape[: len(shape) - law.event_dim]).sample(key)

    def compile(self, fn: Fn) -> Fn:
        return fn

    def _run(self, **substitution: Any) -> Run:
        model = handlers.substitute(handlers.seed(self._model, 0), **substitution)
        with handlers.block(), handlers.trace() as sites:
            try:
                model(*self._args, **self._kwargs)
            except jax.errors.TracerBoolConversionError as error:
                raise refusals.branching(list(sites)) from error
        statements, deterministic = {}, {}
        for name, site in sites.items():
            if site["type"] == "sample":
                statements[name] = _statement(site)
                if site["infer"].get("enumerate") == "parallel" and not site["is_observed"]:
                    self.enumerated.add(name)
            elif site["type"] == "deterministic":
                deterministic[name] = site["value"]
            elif site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise refusals.subsampling(name)
        return Run(statements, deterministic)


def _statement(site: dict[str, Any]) -> Statement:
    law, value = site["fn"], jnp.asarray(site["value"])
    scale = 1.0 if site["scale"] is None else site["scale"]
    log_prob = scale * law.log_prob(value)
    weight = _per_element(scale, law)
    while isinstance(law, _WRAPPERS):
        if isinstance(law, dist.MaskedDistribution):
            weight = weight * _per_element(law._mask, law)
        law = law.base_dist
    return Statement(value, site["is_observed"], log_prob, law, weight)


def _per_element(factor: Any, law: dist.Distribution) -> Array:
    return jnp.reshape(jnp.asarray(factor), jnp.shape(factor) + (1,) * law.event_dim)
