"""The set of binary vectors whose count lies between two bounds, overall or in each group."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactdraw.arrays import count, shape_of
from exactdraw.backend import Array, Backend, Shape
from exactdraw.counts.arguments import check_one_for_each_group, check_order, make_mask, read_bound
from exactdraw.counts.groups import Groups, Integers
from exactdraw.counts.inputs import as_numpy, broadcast, check_entries, to_array
from exactdraw.counts.law import Bound, Law
from exactdraw.counts.long_table import make_groups

_SAMPLE_IT = "Sample the site with SubsetGibbs instead."


class Support:
    """What the hosts' constraints share.

    Attributes:
        at_least: The fewest ones: an int or an array, with any groups on its last axis.
        at_most: The most ones, likewise.
        active: Which places may hold a one, or None if all may.
        partition: The groups within which the bounds hold, or None.
    """

    is_discrete = True
    event_dim = 1

    def __init__(
        self,
        at_least: Bound,
        at_most: Bound,
        active: Array | None = None,
        partition: Groups | None = None,
    ) -> None:
        self.at_least = at_least
        self.at_most = at_most
        self.active = active
        self.partition = partition

    @property
    def groups(self) -> Integers | None:
        """The group of each place as a NumPy array, or None."""
        return None if self.partition is None else self.partition.ids

    def __repr__(self) -> str:
        groups = "" if self.partition is None else f", {len(self.partition)} groups"
        return f"{type(self).__name__}(at_least={self.at_least}, at_most={self.at_most}{groups})"


class _Choice(NamedTuple):
    """The active coins of one group, and how many of them may be on."""

    coins: list[int]
    counts: range


def checked(
    be: Backend, at_least: Any, at_most: Any, active: Any, groups: Any
) -> tuple[Bound, Bound, Array | None, Groups | None]:
    """The arguments of `Support`, from those of a user."""
    low = read_bound(be, "at_least", at_least)
    high = read_bound(be, "at_most", at_most)
    partition = make_groups(be, groups)
    if partition is not None:
        check_one_for_each_group({"at_least": shape_of(low), "at_most": shape_of(high)}, partition)
    check_order(be, low, high)
    return low, high, None if active is None else make_mask(be, active), partition


def contains(be: Backend, support: Support, value: Any) -> Array:
    """Whether each vector along the last axis of `value` lies in the support."""
    xp = be.xp
    value = without_missing(be, to_array(be, value, "value"), support.active)
    on = value == 1 if support.active is None else (value == 1) & support.active
    ones = count(be, on) if support.partition is None else support.partition.count(be, on)
    inside = (ones >= support.at_least) & (ones <= support.at_most)
    if support.partition is not None:
        inside = xp.all(inside, axis=-1)
    return xp.all(on | (value == 0), axis=-1) & inside


def without_missing(be: Backend, value: Array, active: Array | None) -> Array:
    """`value` with 0 for the NaN of each inactive coin, which stands for a missing response."""
    if active is None or not be.xp.isdtype(value.dtype, "real floating"):
        return value
    return be.xp.where(be.xp.isnan(value) & ~active, 0, value)


def member_like(be: Backend, support: Support, prototype: Array) -> Array:
    """The first `at_least` active coins of each group on, in the shape and dtype of `prototype`."""
    xp = be.xp

    def first_few(allowed: Array, number: Array) -> Array:
        return allowed & (xp.cumulative_sum(allowed, axis=-1, dtype=xp.int32) <= number[..., None])

    allowed = xp.ones_like(prototype, dtype=xp.bool)
    if support.active is not None:
        allowed = allowed & support.active
    low = be.asarray(support.at_least, prototype, xp.int32)
    if support.partition is None:
        return xp.astype(first_few(allowed, low), prototype.dtype)
    tables = [
        first_few(bucket.select_coins(be, allowed), bucket.select_groups(be, low))
        for bucket in support.partition.buckets
    ]
    return xp.astype(support.partition.join_coins(be, tables), prototype.dtype)


def outcome(be: Backend, value: Any, law: Law, batch_shape: Shape) -> Array:
    """`value` as an array, if its shape is that of outcomes."""
    value = to_array(be, value, "value")
    shape = shape_of(value)
    if shape[-1:] != (law.coins.size,):
        raise ValueError(
            f"value has shape {shape}, but its last axis must hold the {law.coins.size} coins."
        )
    broadcast({"a batch of values": shape[:-1], "the distribution's batch": tuple(batch_shape)})
    return be.asarray(value, law.coins.given, value.dtype)


def enumerate_outcomes(be: Backend, law: Law, batch_shape: Shape) -> Array:
    """Every vector in the support, of shape `(outcomes, 1, ..., 1, coins)`.

    All the rows of the batch must share their bounds and their mask.
    """
    size = law.coins.size
    choices = list(_choices(be, law))
    _check_enumerable(choices, (*batch_shape, size))
    outcomes = np.zeros((1, size), bool)
    for choice in choices:
        subsets = np.concatenate([_subsets(choice.coins, k, size) for k in choice.counts])
        outcomes = (outcomes[:, None] | subsets).reshape(-1, size)
    outcomes = outcomes.reshape(-1, *(1,) * len(batch_shape), size)
    return be.asarray(outcomes, law.coins.given, law.dtype)


def _choices(be: Backend, law: Law) -> Iterator[_Choice]:
    size = law.coins.size
    members = [np.arange(size)]
    if law.groups is not None:
        members = np.split(
            np.argsort(law.groups.ids, kind="stable"), law.groups.sizes.cumsum()[:-1]
        )

    def shared(x: Any, has_own_axis: bool, length: int) -> NDArray[Any]:
        rows = as_numpy(be, x)
        rows = rows.reshape(-1, rows.shape[-1] if has_own_axis and rows.ndim else 1)
        if (rows != rows[0]).any():
            raise ValueError(
                "Enumeration needs the same bounds and the same active mask in every row. "
                "Give rows that differ their own sites, or sample the site with SubsetGibbs."
            )
        return np.broadcast_to(rows[0], length)

    lows = shared(law.at_least, law.groups is not None, len(members))
    highs = shared(law.at_most, law.groups is not None, len(members))
    active = shared(True if law.coins.active is None else law.coins.active, True, size)
    for coins, low, high in zip(members, lows, highs, strict=True):
        free = coins[active[coins]].tolist()
        yield _Choice(free, range(low, min(high, len(free)) + 1))


def _check_enumerable(choices: list[_Choice], shape: Shape) -> None:
    # The exact number of outcomes is slow to find when it is huge, so a lower bound comes first.
    log_least = 0.0
    for coins, counts in choices:
        size = len(coins)
        k = min(max(size // 2, counts[0]), counts[-1])
        log_least += math.lgamma(size + 1) - math.lgamma(k + 1) - math.lgamma(size - k + 1)
    if (digits := log_least / math.log(10)) > 15:
        raise ValueError(
            f"The enumeration would have over 10^{int(digits)} outcomes, too many for any "
            f"memory. {_SAMPLE_IT}"
        )
    total = math.prod(sum(math.comb(len(coins), k) for k in counts) for coins, counts in choices)
    check_entries("The enumeration", (total, *shape), _SAMPLE_IT)


def _subsets(coins: list[int], k: int, size: int) -> NDArray[np.bool_]:
    """Every way to turn on `k` of these coins, as rows of length `size`."""
    total = math.comb(len(coins), k)
    chosen = itertools.chain.from_iterable(itertools.combinations(coins, k))
    outcomes = np.zeros((total, size), bool)
    np.put_along_axis(outcomes, np.fromiter(chosen, int).reshape(total, k), True, axis=-1)
    return outcomes
