"""Ragged groups as padded arrays."""

from typing import Any

from jax import Array

from exactdraw.counts import groups
from exactdraw_numpyro.backend import JAX


def pad_groups(group_labels: Any, *columns: Any) -> tuple[Array, ...]:
    """Turn a long table into arrays of shape `(groups, largest size, ...)`, and a mask.

    Groups come in the sorted order of their labels, and rows keep their order within a group.
    The padding is zeros. The mask comes last, ready to be passed as `active`.

    Args:
        group_labels: One label for each row: numbers, strings or dates, in any order.
        columns: Arrays, lists, pandas columns or data frames, with one row for each label.

    Example:
        >>> import exactdraw_numpyro as ed
        >>> y, active = ed.pad_groups(["b", "a", "b"], [1, 2, 3])
        >>> y.tolist(), active.tolist()
        ([[2, 0], [1, 3]], [[True, False], [True, True]])
    """
    return groups.pad_groups(JAX, group_labels, columns)
