"""The parameters of a count-truncated law, and what they make possible."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from exactdraw.arrays import broadcast_shapes, broadcast_with, count, shape_of
from exactdraw.backend import Array, Backend, Shape
from exactdraw.counts.groups import Bucket, Groups

Bound: TypeAlias = int | Array
"""A Python int, which is static, or an integer array in which -1 marks a bad bound."""


class Coins(NamedTuple):
    """Independent coins along the last axis, given by one of `probs` and `logits`."""

    probs: Array | None
    logits: Array | None
    active: Array | None

    @property
    def given(self) -> Array:
        """Whichever of `probs` and `logits` was given."""
        given = self.logits if self.probs is None else self.probs
        assert given is not None
        return given

    @property
    def name(self) -> str:
        """The name of the parameter that was given."""
        return "logits" if self.probs is None else "probs"

    @property
    def shape(self) -> Shape:
        return broadcast_shapes(shape_of(self.given), shape_of(self.active))

    @property
    def size(self) -> int:
        return shape_of(self.given)[-1]

    def with_given(self, given: Array, active: Array | None) -> "Coins":
        """Coins in the same parameter, with other values and another mask."""
        return Coins(None, given, active) if self.probs is None else Coins(given, None, active)


@dataclass(frozen=True)
class Law:
    """Coins, given that their count lies between two bounds.

    The flags stay known where the bounds themselves are traced.

    Attributes:
        exact: Whether the two bounds are one and the same.
        non_zero: Whether the bounds are 1 and the number of coins.
        capped: Whether the upper bound was given.
        groups: If given, the bounds hold within each group, and have groups on their last axis.
            The algorithms take laws without groups, such as those of `bucket_law`.
        half_dtype: The dtype of parameters that came in half precision. The coins are then held
            in single precision, and results are rounded to this dtype.
    """

    coins: Coins
    at_least: Bound
    at_most: Bound
    exact: bool = False
    non_zero: bool = False
    capped: bool = True
    groups: Groups | None = None
    half_dtype: Any = None

    @property
    def batch_shape(self) -> Shape:
        bounds = broadcast_shapes(shape_of(self.at_least), shape_of(self.at_most))
        return broadcast_shapes(
            self.coins.shape[:-1], bounds if self.groups is None else bounds[:-1]
        )

    @property
    def dtype(self) -> Any:
        """The dtype of the user's parameters."""
        return self.coins.given.dtype if self.half_dtype is None else self.half_dtype

    def with_given(self, given: Array) -> "Law":
        """The same law for other values of the coins' parameter."""
        return replace(self, coins=self.coins.with_given(given, self.coins.active))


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
    """The probability that each independent coin is on. The mask is not applied."""
    return be.sigmoid(coins.given) if coins.probs is None else coins.probs


def logits_of(be: Backend, coins: Coins) -> Array:
    """The log odds of each independent coin. The mask is not applied."""
    return coins.given if coins.probs is None else be.xp.log(coins.probs / (1 - coins.probs))


def without_mask(be: Backend, coins: Coins) -> Coins:
    """The same coins, with the inactive ones made impossible."""
    if coins.active is None:
        return coins
    never = -math.inf if coins.probs is None else 0.0
    return coins.with_given(be.xp.where(coins.active, coins.given, never), None)


def settle(be: Backend, law: Law) -> Rows:
    """Find the rows that have no outcome, and lift their bounds so that nothing stalls on them."""
    xp = be.xp
    size = law.coins.size
    coins = without_mask(be, law.coins)
    logits = logits_of(be, coins.with_given(be.stop_gradient(coins.given), None))
    sure = count(be, logits == math.inf)
    possible = count(be, logits > -math.inf)
    low = be.asarray(law.at_least, sure)
    high = be.asarray(law.at_most, sure)

    feasible = (low >= 0) & (xp.maximum(low, sure) <= xp.minimum(high, possible))
    valid = feasible & ~xp.any(xp.isnan(logits), axis=-1)
    low = xp.where(valid, low, 0)
    high = xp.where(valid & (high < size), high, size)
    return Rows(coins, logits, low, high, sure, possible, valid)


def constant_rows(be: Backend, law: Law) -> Rows:
    """`settle`, for results that have no derivative."""
    return settle(be, law.with_given(be.stop_gradient(law.coins.given)))


def bucket_law(be: Backend, law: Law, bucket: Bucket) -> Law:
    """The law of some of the groups, with one more batch axis for them and no groups."""

    def select(bound: Bound) -> Bound:
        # One past the width stands for every bound that is too large.
        if isinstance(bound, int):
            return min(bound, bucket.width + 1)
        return be.xp.clip(bucket.select_groups(be, bound), None, bucket.width + 1)

    given = bucket.select_coins(be, law.coins.given)
    coins = law.coins.with_given(given, bucket.select_mask(be, law.coins.active, given))
    low = select(law.at_least)
    high = low if law.exact else select(law.at_most)
    return replace(law, coins=coins, at_least=low, at_most=high, groups=None)


def with_batch_rank(be: Backend, law: Law, rank: int) -> Law:
    """The same law with `rank` batch axes in every array, so that stacking them stays aligned."""

    def raised(x: Any, rank: int) -> Any:
        if x is None or isinstance(x, int) or x.ndim == rank:
            return x
        return be.xp.reshape(x, (1,) * (rank - x.ndim) + shape_of(x))

    bound_rank = rank if law.groups is None else rank + 1
    return replace(
        law,
        coins=Coins(*(raised(x, rank + 1) for x in law.coins)),
        at_least=raised(law.at_least, bound_rank),
        at_most=raised(law.at_most, bound_rank),
    )


def as_result(be: Backend, law: Law, x: Array, shape: Shape) -> Array:
    """`x` as a user gets it: broadcast with `shape`, and in the precision of the parameters."""
    if law.half_dtype is not None and be.xp.isdtype(x.dtype, "real floating"):
        x = be.xp.astype(x, law.half_dtype)
    return broadcast_with(be, x, shape)
