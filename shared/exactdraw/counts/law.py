"""The parameters of a count-truncated law, and what they make possible."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from exactdraw.arrays import count, shape_of
from exactdraw.backend import Array, Backend, Shape

Bound: TypeAlias = int | Array
"""A Python int, which is static, or an integer array in which -1 marks a bad bound."""


class Coins(NamedTuple):
    """Independent coins along the last axis, given by one of `probs` and `logits`."""

    probs: Array | None
    logits: Array | None
    active: Array | None

    @property
    def given(self) -> Array:
        return cast(Array, self.logits if self.probs is None else self.probs)

    @property
    def shape(self) -> Shape:
        own = shape_of(self.given)
        return own if self.active is None else np.broadcast_shapes(own, shape_of(self.active))

    @property
    def size(self) -> int:
        return self.shape[-1]

    def with_given(self, given: Array) -> "Coins":
        return self._replace(**{"logits" if self.probs is None else "probs": given})


@dataclass(frozen=True)
class Law:
    """Coins, given that their count lies between two bounds.

    `exact` says that the bounds are one and the same, and `non_zero` that they are 1 and the
    number of coins. Both stay known where the bounds themselves are traced. `capped` says that
    the upper bound was given.
    """

    coins: Coins
    at_least: Bound
    at_most: Bound
    exact: bool = False
    non_zero: bool = False
    capped: bool = True

    @property
    def batch_shape(self) -> Shape:
        bounds = shape_of(self.at_least), shape_of(self.at_most)
        return np.broadcast_shapes(self.coins.shape[:-1], *bounds)


class Rows(NamedTuple):
    """A law that is safe to compute with. Results are blanked where it is not `valid`."""

    coins: Coins
    """Inactive coins have become impossible ones."""
    logits: Array
    """Of the same coins, as constants."""
    low: Array
    high: Array
    sure: Array
    """How many coins are always on."""
    possible: Array
    """How many coins can be on."""
    valid: Array

    def feasible_counts(self, be: Backend) -> tuple[Array, Array]:
        """The smallest and largest count of positive probability."""
        return be.xp.maximum(self.low, self.sure), be.xp.minimum(self.high, self.possible)


def probs_of(be: Backend, coins: Coins) -> Array:
    return be.sigmoid(coins.given) if coins.probs is None else coins.probs


def logits_of(be: Backend, coins: Coins) -> Array:
    return coins.given if coins.probs is None else be.xp.log(coins.probs / (1 - coins.probs))


def without_mask(be: Backend, coins: Coins) -> Coins:
    """The same coins, with the inactive ones made impossible."""
    if coins.active is None:
        return coins
    never = -math.inf if coins.probs is None else 0.0
    return coins.with_given(be.xp.where(coins.active, coins.given, never))._replace(active=None)


def settle(be: Backend, law: Law) -> Rows:
    """Find the rows that have no outcome, and lift their bounds so that nothing stalls on them."""
    xp, coins, size = be.xp, without_mask(be, law.coins), law.coins.size
    logits = logits_of(be, coins.with_given(be.stop_gradient(coins.given)))
    sure, possible = count(be, logits == math.inf), count(be, logits > -math.inf)
    low, high = (be.asarray(bound, sure) for bound in (law.at_least, law.at_most))
    valid = (low >= 0) & (xp.maximum(low, sure) <= xp.minimum(high, possible))
    valid = valid & ~xp.any(xp.isnan(logits), axis=-1)
    low, high = xp.where(valid, low, 0), xp.where(valid & (high < size), high, size)
    return Rows(coins, logits, low, high, sure, possible, valid)


def constant_rows(be: Backend, law: Law) -> Rows:
    """`settle`, for results that have no derivative."""
    return settle(be, replace(law, coins=law.coins.with_given(be.stop_gradient(law.coins.given))))


def with_batch_rank(be: Backend, law: Law, rank: int) -> Law:
    """The same law with `rank` batch axes in every array, so that stacking them stays aligned."""

    def raised(x: Any, rank: int) -> Any:
        if x is None or isinstance(x, int) or x.ndim == rank:
            return x
        return be.xp.reshape(x, (1,) * (rank - x.ndim) + shape_of(x))

    return replace(
        law,
        coins=Coins(*(raised(x, rank + 1) for x in law.coins)),
        at_least=raised(law.at_least, rank),
        at_most=raised(law.at_most, rank),
    )
