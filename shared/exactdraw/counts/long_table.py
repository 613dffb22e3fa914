"""From the columns of a long table to groups, and to one padded row for each group."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exactdraw.arrays import shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.groups import Groups, Integers, groups_of
from exactdraw.counts.inputs import check_entries, first, is_host_array, to_array, to_ndarray

MAX_EMPTY_GROUPS = 1_000_000
"""Ids with more gaps than this are labels that nobody has numbered."""
_NUMBER_THEM = "Number the groups 0, 1, ..., for example by pandas.factorize(labels, sort=True)[0]."


def make_groups(be: Backend, ids: Any, coins: int | None = None) -> Groups | None:
    """The partition for the argument `groups`, which has an id for each of `coins`, or is None."""
    if ids is None:
        return None
    groups = ids if isinstance(ids, Groups) else groups_of(_checked_ids(be, ids))
    if coins is not None and len(groups.ids) != coins:
        raise ValueError(
            f"groups must have one id for each of the {coins:,} entries on the last axis, "
            f"but has {len(groups.ids):,}."
        )
    return groups


def pad_groups(be: Backend, group_labels: Any, columns: tuple[Any, ...]) -> tuple[Array, ...]:
    """Each column as `(groups, largest size, ...)` padded with zeros, and then the mask."""
    ids = _number_labels(be, group_labels)
    arrays = [_column(be, number, column, len(ids)) for number, column in enumerate(columns, 1)]
    sizes = np.bincount(ids)
    shape = (len(sizes), int(sizes.max()))
    for tail in [(), *(shape_of(array)[1:] for array in arrays)]:
        check_entries("The padded table", shape + tail, "Pass groups= to the distribution instead.")

    filled = np.arange(shape[1]) < sizes[:, None]
    rows = np.zeros(shape, int)
    rows[filled] = np.argsort(ids, kind="stable")
    active = be.asarray(filled, arrays[0] if arrays else None, be.xp.bool)

    def padded(x: Array) -> Array:
        return be.xp.where(active[(..., *(None,) * (x.ndim - 1))], x[rows], be.asarray(0, x))

    return *map(padded, arrays), active


def _checked_ids(be: Backend, ids: Any) -> NDArray[np.generic]:
    listed = ids if isinstance(ids, list | tuple) else [ids]
    if not all(map(be.is_concrete, listed)):
        raise ValueError(
            "groups sets the shapes of the work, so it must be concrete, but it is traced. "
            "Pass a NumPy array that the traced function closes over."
        )
    values = be.to_numpy(ids) if is_host_array(be, ids) else to_ndarray(ids)
    if values.ndim != 1 or values.size == 0:
        raise ValueError(
            f"groups must be a vector with one id for each coin, but has shape {values.shape}. "
            "All the rows of a batch share it."
        )
    if values.dtype.kind not in "biuf":
        raise ValueError(
            f"groups must hold integer ids, none of them missing, but holds values such as "
            f"{values[:1].tolist()[0]!r}. {_NUMBER_THEM}"
        )
    faults = {
        "missing": values != values,
        "negative, which is how pandas codes a missing label": values < 0,
        "fractional": values != np.floor(values),
        "too large": values >= values.size + MAX_EMPTY_GROUPS,
    }
    for fault, bad in faults.items():
        if bad.any():
            raise ValueError(
                f"groups must hold integer ids from 0, but {first('groups', values, bad)}: it is "
                f"{fault}. Drop the rows that have no group. {_NUMBER_THEM}"
            )
    return values


def _number_labels(be: Backend, labels: Any) -> Integers:
    """Each row's group: the rank of its label, or of its category, among those that occur."""
    if not be.is_concrete(labels):
        raise ValueError(
            "group_labels sets the shape of the result, so it cannot be traced. "
            "Call pad_groups once, outside the model and outside jit."
        )
    values = _sort_keys(be, labels)
    if values.ndim != 1 or values.size == 0:
        raise ValueError(
            f"group_labels must hold one label for each row, but has shape {values.shape}."
        )
    try:
        distinct, ids = np.unique(values, return_inverse=True)
        if distinct[0] is not None and (distinct == distinct).all():
            return ids
    except TypeError:
        pass
    raise ValueError(
        "group_labels has missing labels, or mixes kinds that cannot be sorted. "
        "Drop or relabel those rows."
    )


def _sort_keys(be: Backend, labels: Any) -> NDArray[Any]:
    """Values that sort as the labels do, with None or NaN where one is missing."""
    if is_host_array(be, labels):
        return be.to_numpy(labels)
    if hasattr(getattr(labels, "dtype", None), "categories"):
        codes = np.asarray(getattr(labels, "array", labels).codes)
        return np.where(codes < 0, np.nan, codes)
    if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
        return np.where(labels.mask, np.array(None), labels.data)
    values = np.asarray(labels)
    # NumPy turns the numbers in a list of strings into strings, NaN too.
    if values.dtype.kind in "SU" and not isinstance(labels, np.ndarray):
        return np.asarray(labels, object)
    return values


def _column(be: Backend, number: int, column: Any, rows: int) -> Array:
    """One of the columns as the host's array, in the dtype that a model can use it in."""
    array = column
    if not is_host_array(be, column):
        values = to_ndarray(column)
        # A column of integers may be an index or a count, but a table is a design matrix.
        is_real = values.dtype.kind == "f" or values.ndim > 1
        dtype = be.xp.asarray(0.0).dtype if is_real else None
        array = to_array(be, values, f"Column {number}", dtype)
    if shape_of(array)[:1] != (rows,):
        raise ValueError(
            f"Column {number} has shape {shape_of(array)}, but its first axis must match the "
            f"{rows} group labels."
        )
    return array
