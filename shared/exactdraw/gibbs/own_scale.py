"""Bounded elements on their own scale, where a conditional may be concave after all."""

import math

from exactdraw.backend import Array
from exactdraw.gibbs.tangents import Tangents
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.host import Values


class OwnScale:
    """The elementwise map between `coordinates` and their values, in one `context`."""

    def __init__(self, coordinates: Coordinates, context: Values) -> None:
        model = coordinates.model
        self._be = model.be
        factors = {name: model.factors[name] for name in coordinates.names}

        def end(side: str, missing: float) -> Array:
            nodes = {name: getattr(factor, side) for name, factor in factors.items()}
            arrays = {
                name: model.get(context, node) if node else missing for name, node in nodes.items()
            }
            return coordinates.join(arrays)

        self.low = end("low", -math.inf)
        self.high = end("high", math.inf)
        self._has_low = self.low > -math.inf
        self._is_interval = self._has_low & (self.high < math.inf)

    def value(self, free: Array) -> tuple[Array, Array]:
        """The values at `free`, and the log Jacobian."""
        be = self._be
        xp = be.xp
        width = self.high - self.low
        on_half_line = xp.where(self._has_low, self.low + xp.exp(free), self.high - xp.exp(free))
        value = xp.where(self._is_interval, self.low + width * be.sigmoid(free), on_half_line)
        log_jacobian = xp.log(width) + 2 * be.log_sigmoid(free) - free
        return value, xp.where(self._is_interval, log_jacobian, free)

    def free(self, value: Array) -> Array:
        """The inverse of `value`."""
        xp = self._be.xp
        above = xp.log(value - self.low)
        below = xp.log(self.high - value)
        return xp.where(self._is_interval, above - below, xp.where(self._has_low, above, below))

    def tangents(self, free: Tangents) -> Tangents:
        """The tangents through the same points, in ascending order, by the chain rule."""
        xp = self._be.xp
        points, log_jacobian = self.value(free.points)
        stretch = xp.where(self._is_interval, -xp.tanh(free.points / 2), 1.0)
        slopes = (free.slopes - stretch) * xp.exp(-log_jacobian)
        found = (points, free.values - log_jacobian, xp.where(self._has_low, slopes, -slopes))
        return Tangents(*(xp.where(self._has_low, x, xp.flip(x, axis=0)) for x in found))
