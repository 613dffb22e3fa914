"""A user's function as a pytree, so that compiled code can be shared between calls.

Keying compiled code on the function would recompile for every fresh lambda, leak the tracers that
it closes over, and go stale when its data changes. So it is traced on every call. The operations
are the key, and every number and array that they use is a leaf.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend import core

# These operations hold their rules for derivatives as functions that are new in every trace.
_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")


@dataclass(frozen=True)
class _Program:
    jaxpr: Any = field(compare=False, repr=False)
    text: str = field(repr=False)
    unprinted: tuple[Hashable, ...] = field(repr=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Staged:
    """A traced function. It takes arguments with the shapes and dtypes that it was traced for."""

    constants: list[Array]
    program: _Program = field(metadata={"static": True})

    def __call__(self, *args: Any) -> Array:
        """The first array that the function returns."""
        return self.outputs(*args)[0]

    def outputs(self, *args: Any) -> list[Array]:
        """All the arrays that the function returns."""
        run = core.jaxpr_as_fun(core.ClosedJaxpr(self.program.jaxpr, []))
        return run(*self.constants, *jax.tree.leaves(args))


def stage(fn: Callable[..., Any], *examples: Any) -> Staged:
    """`fn`, for arguments with the shapes and dtypes of `examples`."""
    # The lambda is new, so JAX cannot answer with the data that `fn` saw last time.
    closed = jax.make_jaxpr(lambda *args: fn(*args))(*examples)
    variables = list(closed.jaxpr.constvars)
    constants = list(closed.consts)

    def lift(atom: Any) -> Any:
        """A variable in place of a literal number."""
        if not isinstance(atom, core.Literal):
            return atom
        variables.append(core.Var(atom.aval))
        constants.append(np.asarray(atom.val, atom.aval.dtype))
        return variables[-1]

    eqns = [eqn.replace(invars=[lift(atom) for atom in eqn.invars]) for eqn in closed.jaxpr.eqns]
    jaxpr = closed.jaxpr.replace(constvars=[], invars=[*variables, *closed.jaxpr.invars], eqns=eqns)
    return Staged(constants, _Program(jaxpr, str(jaxpr), tuple(_unprinted(jaxpr))))


def keyed_on_slopes(staged: Staged, *examples: Any) -> Staged:
    """`staged`, told apart from functions that differ from it only in a `custom_jvp` rule."""
    if "custom_jvp_call" not in staged.program.text:
        return staged

    def slope(staged: Staged, x: Array, *rest: Array) -> Array:
        return jax.jvp(lambda x: staged(x, *rest), (x,), (x,))[1]

    closed = jax.make_jaxpr(slope)(staged, *examples)
    unprinted = (*staged.program.unprinted, str(closed), *_unprinted(closed))
    return replace(staged, program=replace(staged.program, unprinted=unprinted))


def signature(eqn: core.JaxprEqn) -> Hashable:
    """Equal for equations that do the same to arguments of the same types."""
    name = eqn.primitive.name
    types = tuple((var.aval.shape, var.aval.dtype) for var in eqn.invars)
    if name in _CUSTOM_RULES:
        body = eqn.params["call_jaxpr"]
        return name, types, body.jaxpr.debug_info.func_src_info, str(body), *_unprinted(body)
    return name, types, *((key, _hashable(param)) for key, param in eqn.params.items())


def _unprinted(part: Any) -> Iterator[Hashable]:
    """What the text of a jaxpr rounds or omits: numbers, arrays and the functions it calls back."""
    if isinstance(part, core.ClosedJaxpr | core.Jaxpr):
        # In newer versions of JAX the two are one class.
        yield from map(_Identity, getattr(part, "consts", ()))
        jaxpr = getattr(part, "jaxpr", part)
        for eqn in jaxpr.eqns:
            yield from _literals(eqn.invars)
            for param in jax.tree.leaves(eqn.params):
                if not (callable(param) and eqn.primitive.name in _CUSTOM_RULES):
                    yield from _unprinted(param)
        yield from _literals(jaxpr.outvars)
    elif isinstance(part, np.ndarray):
        yield part.tobytes()
    elif callable(part):
        yield _hashable(part)


def _literals(atoms: list[Any]) -> Iterator[bytes]:
    return (np.asarray(atom.val).tobytes() for atom in atoms if isinstance(atom, core.Literal))


def _hashable(x: Any) -> Hashable:
    try:
        hash(x)
    except TypeError:
        return _Identity(x)
    return x


class _Identity:
    """Equal only for the very same object, which it keeps alive so that its `id` is not reused."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __hash__(self) -> int:
        return id(self._x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._x is other._x
