"""Every use of an interface that JAX or NumPyro keeps private or unstable, each with a test."""

import copy
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from typing import Any

import jax
from jax._src.core import trace_state_clean
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro.distributions import MaskedDistribution
from numpyro.handlers import block
from numpyro.infer import HMC, MCMC
from numpyro.primitives import _PYRO_STACK

_EMPTY = jax.make_jaxpr(lambda: ())().jaxpr


def is_traced(x: Any) -> bool:
    """Whether `x` is being followed by `jit`, `vmap`, `grad` or another transform."""
    return isinstance(x, jax.core.Tracer)


def is_tracing() -> bool:
    """Whether any transform is at work, even on no array that the caller has."""
    return not trace_state_clean()


def outside_traces() -> AbstractContextManager[Any]:
    """A block in which operations on concrete arrays are computed, even under `jit` or `pmap`."""
    return jax.core.eval_context()


def as_function(eqn: JaxprEqn) -> Callable[..., list[Any]]:
    """One equation of a jaxpr as a function of its arguments."""
    variables = [Var(var.aval) for var in eqn.invars]
    eqns = [eqn.replace(invars=variables)]
    alone = _EMPTY.replace(invars=variables, outvars=eqn.outvars, eqns=eqns)
    return partial(jax.core.eval_jaxpr, alone, [])


def pruned(closed: ClosedJaxpr, outputs: Collection[int]) -> tuple[Callable[..., Any], list[int]]:
    """A function for some outputs of a jaxpr, and the positions of the inputs that it takes."""
    jaxpr, used = dce_jaxpr(closed.jaxpr, [k in outputs for k in range(len(closed.out_avals))])
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, closed.consts)), [
        k for k, flag in enumerate(used) if flag
    ]


def mask_of(law: MaskedDistribution) -> Any:
    return law._mask


def arguments_of(mcmc: MCMC) -> tuple[Any, dict[str, Any]]:
    """The model's arguments in the last run."""
    return mcmc._args, mcmc._kwargs


def init_strategy_of(kernel: HMC) -> Any:
    return kernel._init_strategy


def with_potential(kernel: HMC, potential: Callable[..., Any]) -> HMC:
    """A fresh kernel with the same settings, for this potential in place of a model."""
    fresh = copy.copy(kernel)
    fresh._model = None
    fresh._potential_fn = potential
    fresh._potential_fn_gen = None
    fresh._init_fn = None
    return fresh


def is_summing_out(has_key: bool) -> bool:
    """Whether a site that is being drawn, with a key or without, runs under `infer_discrete`."""
    return any(
        type(handler).__name__ == "enum" and (not has_key or isinstance(outer, block))
        for outer, handler in pairwise([None, *_PYRO_STACK])
    )
