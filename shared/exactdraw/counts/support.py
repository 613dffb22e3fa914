"""The set of binary vectors whose count lies between two bounds."""

import itertools
import math
from typing import Any

import numpy as np

from exactdraw.arrays import count, shape_of
from exactdraw.backend import Array, Backend, Shape
from exactdraw.counts.arguments import (
    broadcast,
    check_bound,
    check_entries,
    check_order,
    make_mask,
    to_array,
)
from exactdraw.counts.law import Bound, Law


def checked(
    be: Backend, at_least: Any, at_most: Any, active: Any
) -> tuple[Bound, Bound, Array | None]:
    """The arguments of a support as ints and arrays."""
    low, high = (b if isinstance(b, int) else to_array(be, b) for b in (at_least, at_most))
    check_bound(be, "at_least", low)
    check_bound(be, "at_most", high)
    check_order(be, low, high)
    return low, high, None if active is None else make_mask(be, active)


def contains(
    be: Backend, value: Array, at_least: Bound, at_most: Bound, active: Array | None
) -> Array:
    on = value == 1 if active is None else (value == 1) & active
    ones = count(be, on)
    return be.xp.all(on | (value == 0), axis=-1) & (ones >= at_least) & (ones <= at_most)


def member_like(be: Backend, prototype: Array, at_least: Bound, active: Array | None) -> Array:
    """The first `at_least` active coins on, in the shape and dtype of `prototype`."""
    xp = be.xp
    allowed = xp.ones_like(prototype, dtype=xp.bool) & (True if active is None else active)
    place = xp.cumulative_sum(allowed, axis=-1, dtype=xp.int32)
    return xp.astype(allowed & (place <= be.asarray(at_least, place)[..., None]), prototype.dtype)


def outcome(be: Backend, value: Any, law: Law, batch_shape: Shape) -> Array:
    """`value` as an array, if its shape is that of outcomes."""
    value, size = to_array(be, value), law.coins.size
    shape = shape_of(value)
    if shape[-1:] != (size,):
        raise ValueError(f"value has shape {shape}, but its last axis must hold the {size} coins.")
    broadcast({"a batch of values": shape[:-1], "the distribution's batch": batch_shape})
    return be.asarray(value, law.coins.given, value.dtype)


def enumerate_outcomes(be: Backend, law: Law, batch_shape: Shape) -> Array:
    """Every vector within the bounds and the mask, which all rows must share."""
    low, high = (np.unique(be.to_numpy(be.asarray(b))) for b in (law.at_least, law.at_most))
    size = law.coins.size
    active = np.ones(size, bool) if law.coins.active is None else be.to_numpy(law.coins.active)
    active = active.reshape(-1, size)
    if low.size > 1 or high.size > 1 or (active != active[0]).any():
        raise ValueError(
            "Enumeration needs the same bounds and the same active mask in every row. "
            "Give rows that differ their own sites, or sample the site with SubsetGibbs."
        )
    free = np.flatnonzero(active[0]).tolist()
    counts = range(int(low[0]), min(int(high[0]), len(free)) + 1)
    _check_enumerable(len(free), counts, (*batch_shape, size))
    return be.asarray(np.concatenate([_subsets(free, k, size) for k in counts]), law.coins.given)


def _check_enumerable(free: int, counts: range, shape: Shape) -> None:
    remedy = "Sample the site with SubsetGibbs instead."
    k = min(max(free // 2, counts[0]), counts[-1])
    digits = (math.lgamma(free + 1) - math.lgamma(k + 1) - math.lgamma(free - k + 1)) / math.log(10)
    if digits > 15:
        raise ValueError(
            f"The enumeration would have over 10^{int(digits)} outcomes, too many for any "
            f"memory. {remedy}"
        )
    check_entries("The enumeration", (sum(math.comb(free, k) for k in counts), *shape), remedy)


def _subsets(free: list[int], k: int, size: int) -> Any:
    total = math.comb(len(free), k)
    chosen = itertools.chain.from_iterable(itertools.combinations(free, k))
    outcomes = np.zeros((total, size), bool)
    np.put_along_axis(outcomes, np.fromiter(chosen, int).reshape(total, k), True, axis=-1)
    return outcomes
