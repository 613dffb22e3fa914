"""A user's log density as a pytree, so that compiled code can be shared between calls.

Keying compiled code on the function would recompile for every fresh lambda, leak the tracers that
it closes over, and go stale when its data changes. So it is traced on every call. The operations
are the key, and every number and array that they use is a leaf.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from exactdraw.backend import Array
from exactdraw.envelope import target as targets
from exactdraw.envelope.target import Target
from exactdraw_numpyro.envelope_backend import JAX


@dataclass(frozen=True)
class _Program:
    jaxpr: Any = field(compare=False, repr=False)
    key: tuple[Any, ...] = field(repr=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LogDensity:
    """An elementwise function of x and the parameters."""

    constants: list[Array]
    program: _Program = field(metadata={"static": True})
    stacked: bool = field(default=False, metadata={"static": True})
    """Whether the last parameter picks among constants that have an extra leading axis."""

    def __call__(self, x: Array, *params: Array) -> Array:
        return jnp.vectorize(self._at_point)(x, *params)

    def _at_point(self, *args: Array) -> Array:
        constants = self.constants
        if self.stacked:
            constants, args = [constant[args[-1]] for constant in constants], args[:-1]
        return core.jaxpr_as_fun(core.ClosedJaxpr(self.program.jaxpr, []))(*constants, *args)[0]


def make_target(log_density: Any, params: Sequence[Any], low: Any, high: Any) -> Target:
    target = targets.make(JAX, log_density, params, low, high)
    dtypes = [x.dtype for x in (target.low, *target.params)]
    return target._replace(log_density=_trace(log_density, dtypes))


def unstack(target: Target, ndim: int) -> Target:
    """A target that had `ndim` axes before `scan` or `vmap` put more in front of all its leaves."""
    leading = target.low.shape[: target.low.ndim - ndim]
    if not leading:
        return target
    density: Any = target.log_density
    size = math.prod(leading)
    constants = [x.reshape(size, *x.shape[len(leading) :]) for x in density.constants]
    index = jnp.broadcast_to(jnp.arange(size).reshape(leading + (1,) * ndim), target.low.shape)
    stacked = LogDensity(constants, density.program, stacked=True)
    return target._replace(log_density=stacked, params=(*target.params, index))


def _trace(log_density: Callable[..., Array], dtypes: list[Any]) -> LogDensity:
    def at_point(x: Array, *params: Array) -> Array:
        value = jnp.asarray(log_density(x, *params), x.dtype)
        if value.size != 1:
            raise targets.not_elementwise(value.shape)
        return value.reshape(())

    closed = jax.make_jaxpr(at_point)(*(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes))
    variables, constants = list(closed.jaxpr.constvars), list(closed.consts)

    def lift(atom: Any) -> Any:
        if not isinstance(atom, core.Literal):
            return atom
        variables.append(core.Var(atom.aval))
        constants.append(np.asarray(atom.val, atom.aval.dtype))
        return variables[-1]

    eqns = [eqn.replace(invars=[lift(atom) for atom in eqn.invars]) for eqn in closed.jaxpr.eqns]
    jaxpr = closed.jaxpr.replace(constvars=[], invars=[*variables, *closed.jaxpr.invars], eqns=eqns)
    return LogDensity(constants, _Program(jaxpr, (str(jaxpr), *_inner_constants(jaxpr))))


def _inner_constants(jaxpr: Any) -> Iterator[int]:
    """The identities of arrays that jitted helpers close over, which a printed jaxpr omits."""
    for eqn in jaxpr.eqns:
        yield from map(id, getattr(eqn.params.get("jaxpr"), "consts", ()))
        for inner in core.jaxprs_in_params(eqn.params):
            yield from _inner_constants(inner)
