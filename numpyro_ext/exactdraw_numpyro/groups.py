"""Long tables: padded groups, and the inclusion probabilities of a survey."""

from typing import Any

import jax
from jax import Array

from exactdraw.counts import long_table, survey
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.distributions._coins import compiled


def pad_groups(group_labels: Any, *columns: Any) -> tuple[Array, ...]:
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
        >>> import exactdraw_numpyro as ed
        >>> y, active = ed.pad_groups(["b", "a", "b"], [1, 2, 3])
        >>> y.tolist(), active.tolist()
        ([[2, 0], [1, 3]], [[True, False], [True, True]])
    """
    return long_table.pad_groups(JAX, group_labels, columns)


def inclusion_probabilities(size: Any, n: Any, groups: Any = None) -> Array:
    """Inclusion probabilities in proportion to `size`, for a sample of `n` units.

    A unit whose share would exceed 1 gets 1, and the others share what is left. The result is
    ready for `TruncatedBernoulli.from_mean`.

    Args:
        size: A measure of each unit's size, of shape `(..., units)`. A size of 0 is never drawn.
        n: The size of the sample. With `groups` it broadcasts with `(..., groups)`.
        groups: The stratum of each unit, as concrete integers from 0.

    Example:
        >>> import exactdraw_numpyro as ed
        >>> ed.inclusion_probabilities([1, 1, 2, 64], 2).tolist()
        [0.25, 0.25, 0.5, 1.0]
    """
    with jax.ensure_compile_time_eval():
        size, n, groups = survey.checked(JAX, size, n, groups)
        return compiled(survey.inclusion_probabilities, "groups")(size, n, groups=groups)
