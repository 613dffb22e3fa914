"""Long tables: padded groups, and the inclusion probabilities of a survey."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exactdraw.counts import arguments, long_table, survey
from exactdraw.counts.groups import Bucket, Groups
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.private import constant_when_compiled


def pad_groups(group_labels: Any, *columns: Any) -> tuple[Tensor, ...]:
    """Turn a long table into arrays of shape `(groups, largest size, ...)`, and a mask.

    Groups come in the sorted order of their labels, or in the order of the categories of a pandas
    Categorical. Rows keep their order within a group, and the padding is zeros. The mask comes
    last, ready to be passed as `active`. For groups of very unequal size, use `groups=` instead.

    Args:
        group_labels: One label for each row: numbers, strings or dates, in any order.
        columns: Arrays, lists, pandas columns or data frames, with one row for each label.
            Floats, and tables of several columns, come back in the default float dtype. A single
            column of integers or booleans keeps its kind, and the host's arrays their dtype.

    Example:
        >>> import exactdraw_pyro as ed
        >>> y, active = ed.pad_groups(["b", "a", "b"], [1, 2, 3])
        >>> y.tolist()
        [[2, 0], [1, 3]]
    """
    return long_table.pad_groups(TORCH, group_labels, columns)


def inclusion_probabilities(size: Any, n: Any, groups: Any = None) -> Tensor:
    """Inclusion probabilities in proportion to `size`, for a sample of `n` units.

    A unit whose share would exceed 1 gets 1, and the others share what is left. The result is
    ready for `TruncatedBernoulli.from_mean`.

    Args:
        size: A measure of each unit's size, of shape `(..., units)`. A size of 0 is never drawn.
        n: The size of the sample. With `groups` it broadcasts with `(..., groups)`.
        groups: The stratum of each unit, as integers from 0.

    Example:
        >>> import exactdraw_pyro as ed
        >>> ed.inclusion_probabilities([1, 1, 2, 64], 2).tolist()
        [0.25, 0.25, 0.5, 1.0]
    """
    size, groups = freeze_groups(arguments.coin_array(TORCH, "size", size), groups)
    size, n, groups = survey.checked(TORCH, size, n, groups)
    return survey.inclusion_probabilities(TORCH, size, n, groups=groups)


def freeze_groups(x: Tensor, ids: Any) -> tuple[Tensor, Any]:
    """The floats `x` and the argument `groups`, in a form that serves while torch records a graph.

    A recording cannot tell constant ids from inputs. So it takes them as constants, and turns `x`
    to NaN if it is ever replayed with other ids.
    """
    compiling = torch.compiler.is_compiling()
    if ids is None or (TORCH.is_concrete(ids) and not compiling):
        return x, ids
    if compiling:
        arrays, tables = _layout_in_lists(ids)
        own_ids, sizes, cells, rows = _as_arrays(arrays)
        groups = Groups(own_ids, sizes, [Bucket(*_as_arrays(x)) for x in tables], cells, rows)
    else:
        groups = _read_groups(ids)
    ids = torch.as_tensor(ids, device=x.device)
    unchanged = (ids == TORCH.asarray(groups.ids, ids)).all()
    return torch.where(unchanged, x, math.nan), groups


def _read_groups(ids: Any) -> Any:
    # Ids that differ along an axis of `vmap` cannot be read, and the core refuses them.
    with suppress(RuntimeError):
        ids = np.array(ids.tolist()) if torch.is_tensor(ids) else ids
    return long_table.make_groups(TORCH, ids)


@constant_when_compiled
def _layout_in_lists(ids: Any) -> tuple[Any, Any]:
    """The arrays of `Groups` and of its buckets, as the only constants that `compile` takes."""
    groups = _read_groups(ids)
    arrays = groups.ids, groups.sizes, groups.cell_of_coin, groups.row_of_group
    buckets = [[None if x is None else x.tolist() for x in bucket] for bucket in groups.buckets]
    return [x.tolist() for x in arrays], buckets


def _as_arrays(lists: Any) -> list[Any]:
    return [None if x is None else np.array(x) for x in lists]
