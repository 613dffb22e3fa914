"""Implicit gradients for draws from a log-concave target (Figurnov, Mohamed and Mnih 2018)."""

from functools import partial
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from exactdraw.envelope import batched, members
from exactdraw.envelope.target import Target
from exactdraw_numpyro.backend import JAX


@jax.custom_jvp
def reparametrize(target: Target, draws: Array) -> Array:
    """`draws`. The quadrature behind their gradient runs only if that is asked for."""
    return draws


@partial(reparametrize.defjvp, symbolic_zeros=True)
def _reparametrize_jvp(primals: tuple[Target, Array], tangents: tuple[Any, Any]) -> Any:
    target, draws = primals
    leaves, structure = jax.tree.flatten(target)
    # Only what moves is differentiated: the derivative in a constant, such as a power, may be NaN.
    rates = dict(enumerate(structure.flatten_up_to(tangents[0])))
    rates = {i: rate for i, rate in rates.items() if not isinstance(rate, SymbolicZero)}

    def follow(moving: dict[int, Array]) -> Array:
        moved = structure.unflatten([moving.get(i, leaf) for i, leaf in enumerate(leaves)])
        at = JAX.compile(batched.at)
        return at(JAX, moved, draws, member=members.reparametrize, shape=draws.shape)[0]

    return jax.jvp(follow, ({i: leaves[i] for i in rates},), (rates,))
