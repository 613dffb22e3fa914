"""From a long table to one padded row for each group."""

from typing import Any

import numpy as np

from exactdraw.arrays import shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.arguments import check_entries, to_array


def pad_groups(be: Backend, group_labels: Any, columns: tuple[Any, ...]) -> tuple[Array, ...]:
    """Each column as (groups, largest size, ...) padded with zeros, and then the mask."""
    group, sizes = _groups(be, group_labels)
    arrays = [_column(be, n, column, group.size) for n, column in enumerate(columns, 1)]
    shape = (sizes.size, int(sizes.max()))
    for tail in [(), *(shape_of(array)[1:] for array in arrays)]:
        check_entries("The padded table", shape + tail, "Pad the largest groups apart.")
    active = np.arange(shape[1]) < sizes[:, None]
    source = np.zeros(shape, int)
    source[active] = np.argsort(group, kind="stable")
    mask = be.asarray(active, arrays[0] if arrays else None, be.xp.bool)
    padded = (
        be.xp.where(mask[(..., *(None,) * (x.ndim - 1))], x[source], be.asarray(0, x))
        for x in arrays
    )
    return *padded, mask


def _groups(be: Backend, labels: Any) -> tuple[Any, Any]:
    """Each row's group number, and each group's size."""
    if not be.is_concrete(labels):
        raise ValueError(
            "group_labels sets the shape of the result, so it cannot be traced. "
            "Call pad_groups once, outside the model and outside jit."
        )
    labels = np.asarray(labels)
    if labels.ndim != 1 or labels.size == 0:
        raise ValueError(
            f"group_labels must hold one label for each row, but has shape {labels.shape}."
        )
    try:
        distinct, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        sortable = not any(label is None for label in distinct[:1]) and (distinct == distinct).all()
    except TypeError:
        sortable = False
    if not sortable:
        raise ValueError(
            "group_labels has missing labels, or mixes kinds that cannot be sorted. "
            "Drop or relabel those rows."
        )
    return group, sizes


def _column(be: Backend, number: int, column: Any, rows: int) -> Array:
    try:
        array = to_array(be, column)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {number} is not numeric. Encode it as numbers.") from error
    if shape_of(array)[:1] != (rows,):
        raise ValueError(
            f"Column {number} has shape {shape_of(array)}, but its first axis must match the "
            f"{rows} group labels."
        )
    return array
