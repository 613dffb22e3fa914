"""An interval whose bounds may be infinite in some elements, or not known until run time."""

from typing import Any

from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to

from exactdraw.envelope import support
from exactdraw_numpyro.backend import JAX


class Bounds(constraints.interval):
    """An interval that `BoundsTransform` maps to the real line."""

    def feasible_like(self, prototype: Array) -> Array:
        return BoundsTransform(self)(JAX.xp.zeros_like(prototype))


@biject_to.register(Bounds)
class BoundsTransform(Transform):
    """From the real line to `Bounds`, by the map that suits each element's finite ends."""

    def __init__(self, bounds: Bounds) -> None:
        self.low = bounds.lower_bound
        self.high = bounds.upper_bound

    @property
    def codomain(self) -> Bounds:
        return Bounds(self.low, self.high)

    def __call__(self, x: Array) -> Array:
        return support.forward(JAX, x, self.low, self.high)

    def _inverse(self, y: Array) -> Array:
        return support.inverse(JAX, y, self.low, self.high)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: Any = None) -> Array:
        return support.log_jacobian(JAX, x, self.low, self.high)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.low, self.high), (("low", "high"), {})
