"""An interval whose bounds may be infinite in some elements."""

from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Transform, biject_to, transform_to

from exactdraw.envelope import support
from exactdraw_pyro.backend import TORCH


class Bounds(constraints.interval):
    """An interval that `BoundsTransform` maps to the real line."""


@biject_to.register(Bounds)
@transform_to.register(Bounds)
class BoundsTransform(Transform):
    """From the real line to `Bounds`, by the map that suits each element's finite ends."""

    domain = constraints.real
    bijective = True

    def __init__(self, bounds: Bounds) -> None:
        super().__init__()
        self.codomain = bounds
        self._bounds = bounds.lower_bound, bounds.upper_bound

    def _call(self, x: Tensor) -> Tensor:
        return support.forward(TORCH, x, *self._bounds)

    def _inverse(self, y: Tensor) -> Tensor:
        return support.inverse(TORCH, y, *self._bounds)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return support.log_jacobian(TORCH, x, *self._bounds)
