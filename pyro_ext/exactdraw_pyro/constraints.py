"""Supports."""

from typing import Any, NoReturn

from torch import Tensor as Array
from torch.distributions import biject_to, constraints, transform_to

from exactdraw.counts import support
from exactdraw.counts.arguments import to_array
from exactdraw_pyro.backend import TORCH

__all__ = ["binary_count"]


class BinaryCount(constraints.Constraint):
    """The support of `TruncatedBernoulli`, which `binary_count` builds."""

    is_discrete = True
    event_dim = 1

    def __init__(self, at_least: Any, at_most: Any, active: Any = None) -> None:
        self.at_least, self.at_most, self.active = at_least, at_most, active

    def check(self, value: Any) -> Array:
        value = to_array(TORCH, value)
        return support.contains(TORCH, value, self.at_least, self.at_most, self.active)

    def __repr__(self) -> str:
        return f"BinaryCount(at_least={self.at_least}, at_most={self.at_most})"


def binary_count(at_least: Any, at_most: Any, active: Any = None) -> BinaryCount:
    """Vectors of zeros and ones with `at_least <= sum(x) <= at_most`, and ones only if `active`.

    Example:
        >>> import exactdraw_pyro as ed
        >>> ed.constraints.binary_count(1, 2).check([[0, 0, 0], [1, 0, 1]]).tolist()
        [False, True]
    """
    return BinaryCount(*support.checked(TORCH, at_least, at_most, active))


@biject_to.register(BinaryCount)
@transform_to.register(BinaryCount)
def _refuse_transform(constraint: BinaryCount) -> NoReturn:
    raise NotImplementedError(
        "A latent TruncatedBernoulli site is discrete, so NUTS, HMC and the automatic guides "
        "cannot move it. Sample it with AutoGibbs or SubsetGibbs, or sum it out with "
        "enumerable=True if it has few outcomes."
    )
