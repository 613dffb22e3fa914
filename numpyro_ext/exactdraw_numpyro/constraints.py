"""Supports."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.util import array_equiv

from exactdraw.counts import support
from exactdraw.counts.arguments import to_array
from exactdraw_numpyro.backend import JAX

__all__ = ["binary_count"]

_FIELDS = ("at_least", "at_most", "active")


class BinaryCount(constraints.Constraint):
    """The support of `TruncatedBernoulli`, which `binary_count` builds."""

    is_discrete = True
    event_dim = 1

    def __init__(self, at_least: Any, at_most: Any, active: Any = None) -> None:
        self.at_least, self.at_most, self.active = at_least, at_most, active

    def __call__(self, x: Any) -> Array:
        return support.contains(JAX, to_array(JAX, x), self.at_least, self.at_most, self.active)

    def __repr__(self) -> str:
        return f"BinaryCount(at_least={self.at_least}, at_most={self.at_most})"

    def feasible_like(self, prototype: Array) -> Array:
        return support.member_like(JAX, jnp.asarray(prototype), self.at_least, self.active)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return (self.at_least, self.at_most, self.active), (_FIELDS, {})

    def eq(self, other: object, static: bool = False) -> Any:
        if not isinstance(other, BinaryCount) or (self.active is None) != (other.active is None):
            return False
        same = True
        for ours, theirs in zip(jax.tree.leaves(self), jax.tree.leaves(other), strict=True):
            same = same & array_equiv(ours, theirs, static=static)
        return same


def binary_count(at_least: Any, at_most: Any, active: Any = None) -> BinaryCount:
    """Vectors of zeros and ones with `at_least <= sum(x) <= at_most`.

    Args:
        at_least: The fewest ones: an int, or an array that broadcasts with the batch.
        at_most: The most ones, likewise.
        active: A boolean mask of the places that may hold a one.

    Example:
        >>> import exactdraw_numpyro as ed
        >>> ed.constraints.binary_count(1, 2)([[0, 0, 0], [1, 0, 1]]).tolist()
        [False, True]
    """
    with jax.ensure_compile_time_eval():
        return BinaryCount(*support.checked(JAX, at_least, at_most, active))
