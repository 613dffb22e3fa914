"""A user's function as a pytree, so that compiled code can be shared between calls.

Keying compiled code on the function would recompile for every fresh lambda, leak the tracers that
it closes over, and go stale when its data changes. So it is traced on every call. The operations
are the key, and every number and array that they use is a leaf.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend import core


@dataclass(frozen=True)
class _Program:
    jaxpr: Any = field(compare=False, repr=False)
    key: tuple[Any, ...] = field(repr=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Staged:
    constants: list[Array]
    program: _Program = field(metadata={"static": True})

    def __call__(self, *args: Any) -> Array:
        return self.outputs(*args)[0]

    def outputs(self, *args: Any) -> list[Array]:
        run = core.jaxpr_as_fun(core.ClosedJaxpr(self.program.jaxpr, []))
        return run(*self.constants, *jax.tree.leaves(args))


def stage(fn: Callable[..., Array], *examples: Any) -> Staged:
    """`fn`, for arguments with the shapes and dtypes of `examples`."""
    # The lambda is new, so JAX cannot answer with the data that `fn` saw last time.
    closed = jax.make_jaxpr(lambda *args: fn(*args))(*examples)
    variables, constants = list(closed.jaxpr.constvars), list(closed.consts)

    def lift(atom: Any) -> Any:
        if not isinstance(atom, core.Literal):
            return atom
        variables.append(core.Var(atom.aval))
        constants.append(np.asarray(atom.val, atom.aval.dtype))
        return variables[-1]

    eqns = [eqn.replace(invars=[lift(atom) for atom in eqn.invars]) for eqn in closed.jaxpr.eqns]
    jaxpr = closed.jaxpr.replace(constvars=[], invars=[*variables, *closed.jaxpr.invars], eqns=eqns)
    return Staged(constants, _Program(jaxpr, (str(jaxpr), *_unprinted(jaxpr))))


def _unprinted(jaxpr: Any) -> Iterator[Any]:
    """What the text of a jaxpr rounds or omits: the numbers and arrays of jitted helpers."""
    for eqn in jaxpr.eqns:
        yield from (np.asarray(x.val).tobytes() for x in eqn.invars if isinstance(x, core.Literal))
        yield from map(id, getattr(eqn.params.get("jaxpr"), "consts", ()))
        for inner in jax.tree.leaves(eqn.params):
            if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                yield from _unprinted(inner)
