"""Inclusion probabilities in proportion to a size variable.

Unit i gets min(1, c size_i), where c makes the probabilities add up to the sample size
(Tillé 2006, Sampling Algorithms). The units that reach 1 are the take-all units.
"""

import math
from typing import Any

import numpy as np

from exactdraw.arrays import arange, count, nan_unless, shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.arguments import batch_of, check_one_for_each_group, coin_array, in_group
from exactdraw.counts.groups import Groups, totals
from exactdraw.counts.inputs import as_numpy, at_least_single, first, to_array
from exactdraw.counts.long_table import make_groups


def checked(be: Backend, size: Any, n: Any, groups: Any) -> tuple[Array, Array, Groups | None]:
    """The arguments of `inclusion_probabilities`, from those of a user."""
    size = at_least_single(be, coin_array(be, "size", size))
    n = be.asarray(to_array(be, n, "n", size.dtype), size)
    groups = make_groups(be, groups, shape_of(size)[-1])
    batch_of("size", shape_of(size), {"n": shape_of(n)}, groups is not None)
    if groups is not None:
        check_one_for_each_group({"n": shape_of(n)}, groups)
    if be.is_concrete(size) and be.is_concrete(n):
        _check_values(as_numpy(be, size), as_numpy(be, n), groups)
    return size, n, groups


def inclusion_probabilities(be: Backend, size: Array, n: Array, *, groups: Groups | None) -> Array:
    """Probabilities of shape `(..., units)` that add up to `n`, overall or in each group.

    A batch element that has no such probabilities is NaN.
    """
    if groups is None:
        return _proportional(be, size, n)
    tables = []
    valid = []
    for bucket in groups.buckets:
        cells = bucket.select_coins(be, size)
        if (filled := bucket.select_mask(be, None, size)) is not None:
            cells = be.xp.where(filled, cells, 0)
        tables.append(_proportional(be, cells, bucket.select_groups(be, n)))
        valid.append(tables[-1][..., 0] >= 0)
    all_valid = be.xp.all(groups.join_groups(be, valid), axis=-1)
    return nan_unless(be, all_valid, groups.join_coins(be, tables), event_dim=1)


def _proportional(be: Backend, size: Array, n: Array) -> Array:
    xp = be.xp
    valid = xp.all((size >= 0) & (size < math.inf), axis=-1)
    valid = valid & (n >= 0) & (n <= count(be, size > 0))
    largest = be.stop_gradient(xp.max(size, axis=-1, keepdims=True))
    size = size / xp.where(largest > 0, largest, 1)

    # A unit is taken for sure if its share reaches 1 once all the larger ones are taken.
    ascending = xp.sort(be.stop_gradient(size), axis=-1)
    larger = xp.flip(arange(be, shape_of(size)[-1], size), axis=0)
    shares = (n[..., None] - larger) * ascending
    reaches_one = (shares >= xp.cumulative_sum(ascending, axis=-1)) & (ascending > 0)
    take_all = size >= xp.min(xp.where(reaches_one, ascending, math.inf), axis=-1, keepdims=True)
    # In a census, rounding must not leave equal units a hair below 1.
    take_all = take_all | ((size > 0) & (n == count(be, size > 0))[..., None])

    rest = xp.sum(xp.where(take_all, 0, size), axis=-1)
    scale = (n - count(be, take_all)) / xp.where(rest > 0, rest, 1)
    probabilities = xp.where(take_all, 1, xp.clip(size * scale[..., None], 0, 1))
    return nan_unless(be, valid, probabilities, event_dim=1)


def _check_values(size: Any, n: Any, groups: Groups | None) -> None:
    if (bad := ~((size >= 0) & (size < np.inf))).any():
        raise ValueError(
            f"size must be finite, not negative and not missing, but {first('size', size, bad)}. "
            "Give a unit that is not to be sampled a size of 0."
        )
    n, units = np.broadcast_arrays(n, totals(groups, size > 0))
    if (bad := ~((n >= 0) & (n <= units))).any():
        raise ValueError(
            f"n must lie between 0 and the number of units of positive size, but "
            f"{first('n', n, bad)} and there are {units[bad][0]:.0f}{in_group(groups, bad)}."
        )
