"""An interval whose bounds may be infinite in some elements."""

from pyro.distributions import constraints
from torch import Tensor as Array
from torch.distributions import Transform, biject_to, transform_to

from exactdraw.envelope import support
from exactdraw_pyro.backend import TORCH


class Bounds(constraints.interval):
    pass


@biject_to.register(Bounds)
@transform_to.register(Bounds)
class BoundsTransform(Transform):
    domain = constraints.real
    bijective = True

    def __init__(self, bounds: Bounds) -> None:
        super().__init__()
        self.codomain, self._bounds = bounds, (bounds.lower_bound, bounds.upper_bound)

    def _call(self, x: Array) -> Array:
        return support.forward(TORCH, x, *self._bounds)

    def _inverse(self, y: Array) -> Array:
        return support.inverse(TORCH, y, *self._bounds)

    def log_abs_det_jacobian(self, x: Array, y: Array) -> Array:
        return support.log_jacobian(TORCH, x, *self._bounds)
