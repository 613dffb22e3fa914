"""The quantities whose signs a traced function depends on. See the core's `LogDensity`."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from exactdraw_numpyro.staging import Staged

_COMPARISONS = ("gt", "ge", "lt", "le")
# The argument below which each of these is undefined.
_LOWEST_ARGUMENT = {"log": 0, "log1p": -1, "sqrt": 0, "pow": 0}
_CALLS = ("jit", "pjit", "custom_jvp_call")


def thresholds(staged: Staged, x: Array, *params: Array) -> Array:
    """Those of `staged` at one point, as a vector."""
    found = _of_jaxpr(staged.program.jaxpr, [*staged.constants, x, *params])
    return jnp.concatenate([jnp.zeros(0, x.dtype), *(jnp.ravel(t).astype(x.dtype) for t in found)])


def _of_jaxpr(jaxpr: Any, inputs: list[Any]) -> Iterator[Array]:
    """Run `jaxpr` once more with the operands of interest as its outputs, and look into calls."""
    names = (*_COMPARISONS, *_LOWEST_ARGUMENT, *_CALLS)
    eqns = [eqn for eqn in jaxpr.eqns if eqn.primitive.name in names]
    if not eqns:
        return
    variables = [*jaxpr.constvars, *jaxpr.invars]
    outputs = [atom for eqn in eqns for atom in eqn.invars]
    debug_info = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    opened = jaxpr.replace(constvars=[], invars=variables, outvars=outputs, debug_info=debug_info)
    values = iter(core.jaxpr_as_fun(core.ClosedJaxpr(opened, []))(*inputs))

    for eqn in eqns:
        name = eqn.primitive.name
        operands = [next(values) for _ in eqn.invars]
        if name in _CALLS:
            (inner,) = (p for p in jax.tree.leaves(eqn.params) if isinstance(p, core.ClosedJaxpr))
            yield from _of_jaxpr(inner.jaxpr, [*inner.consts, *operands])
        elif jnp.issubdtype(eqn.invars[0].aval.dtype, jnp.floating):
            yield operands[0] - (operands[1] if name in _COMPARISONS else _LOWEST_ARGUMENT[name])
