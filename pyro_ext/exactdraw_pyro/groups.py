"""Ragged groups as padded tensors."""

from typing import Any

from torch import Tensor as Array

from exactdraw.counts import groups
from exactdraw_pyro.backend import TORCH


def pad_groups(group_labels: Any, *columns: Any) -> tuple[Array, ...]:
    """Each column as `(groups, largest size, ...)` in sorted label order, then the `active` mask.

    Example:
        >>> import exactdraw_pyro as ed
        >>> y, active = ed.pad_groups(["b", "a", "b"], [1, 2, 3])
        >>> y.tolist()
        [[2, 0], [1, 3]]
    """
    return groups.pad_groups(TORCH, group_labels, columns)
