"""Supports."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.util import array_equiv

from exactdraw.counts import support
from exactdraw_numpyro.backend import JAX

__all__ = ["binary_count"]

_FIELDS = ("at_least", "at_most", "active")


class BinaryCount(support.Support, constraints.Constraint):
    """The support of `TruncatedBernoulli`, which `binary_count` builds."""

    def __call__(self, x: Any) -> Array:
        return support.contains(JAX, self, x)

    def feasible_like(self, prototype: Array) -> Array:
        return support.member_like(JAX, self, jnp.asarray(prototype))

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return (self.at_least, self.at_most, self.active), (_FIELDS, {"partition": self.partition})

    def eq(self, other: object, static: bool = False) -> Any:
        if jax.tree.structure(self) != jax.tree.structure(other):
            return False
        same = True
        for ours, theirs in zip(jax.tree.leaves(self), jax.tree.leaves(other), strict=True):
            same = same & array_equiv(ours, theirs, static=static)
        return same


def binary_count(
    at_least: Any, at_most: Any, active: Any = None, groups: Any = None
) -> BinaryCount:
    """Vectors of zeros and ones with `at_least <= sum(x) <= at_most`.

    Args:
        at_least: The fewest ones: an int, or an array that broadcasts with the batch.
        at_most: The most ones, likewise.
        active: A boolean mask of the places that may hold a one.
        groups: A group id for each place. The bounds then hold within each group.

    Example:
        >>> import exactdraw_numpyro as ed
        >>> ed.constraints.binary_count(1, 2)([[0, 0, 0], [1, 0, 1]]).tolist()
        [False, True]
    """
    with jax.ensure_compile_time_eval():
        return BinaryCount(*support.checked(JAX, at_least, at_most, active, groups))
