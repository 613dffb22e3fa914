"""Supports."""

from typing import Any, NoReturn

from torch import Tensor
from torch.distributions import biject_to, constraints, transform_to

from exactdraw.counts import support
from exactdraw_pyro.backend import TORCH

__all__ = ["binary_count"]


class BinaryCount(support.Support, constraints.Constraint):
    """The support of `TruncatedBernoulli`, which `binary_count` builds."""

    def check(self, value: Any) -> Tensor:
        return support.contains(TORCH, self, value)


def binary_count(
    at_least: Any, at_most: Any, active: Any = None, groups: Any = None
) -> BinaryCount:
    """Vectors of zeros and ones with `at_least <= sum(x) <= at_most`.

    Args:
        at_least: The fewest ones: an int, or an array that broadcasts with the batch.
        at_most: The most ones, likewise.
        active: A boolean mask of the places that may hold a one.
        groups: A group id for each place. The bounds then hold within each group.

    Example:
        >>> import exactdraw_pyro as ed
        >>> ed.constraints.binary_count(1, 2).check([[0, 0, 0], [1, 0, 1]]).tolist()
        [False, True]
    """
    return BinaryCount(*support.checked(TORCH, at_least, at_most, active, groups))


@biject_to.register(BinaryCount)
@transform_to.register(BinaryCount)
def _refuse_transform(constraint: BinaryCount) -> NoReturn:
    raise NotImplementedError(
        "A latent TruncatedBernoulli site is discrete, so NUTS, HMC and the automatic guides "
        "cannot move it. Sample it with AutoGibbs or SubsetGibbs, or sum it out with "
        "enumerable=True if it has few outcomes."
    )
