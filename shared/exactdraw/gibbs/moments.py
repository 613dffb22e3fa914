"""Running averages over warm-up."""

from typing import NamedTuple, Self

from exactdraw.backend import Array
from exactdraw.gibbs.update import Clock
from exactdraw.model.model import Model

_MEMORY = 10


def learning_rate(model: Model, clock: Clock) -> Array:
    """The weight of this sweep in an average.

    The first half of warm-up remembers about ten sweeps, so that it forgets a bad start. The second
    half remembers all.
    """
    xp = model.be.xp
    sweep = model.array(clock.sweep)
    settled = xp.clip(sweep - clock.num_warmup // 2, min=0.0)
    return 1 / xp.minimum(sweep + 2, settled + _MEMORY)


def blend(model: Model, mean: Array, new: Array, rate: Array) -> Array:
    """Move `mean` toward the finite elements of `new`."""
    moved = mean + rate * (new - mean)
    return model.be.xp.where(model.be.xp.isfinite(moved), moved, mean)


class Moments(NamedTuple):
    mean: Array
    variance: Array

    @classmethod
    def around(cls, point: Array) -> Self:
        return cls(point, 0 * point + 1)

    def add(self, model: Model, x: Array, rate: Array, variance: Array | float = 0.0) -> "Moments":
        """Take in a point, or a distribution with mean `x` and this `variance`."""
        spread = (1 - rate) * (x - self.mean) ** 2 + variance
        return Moments(blend(model, self.mean, x, rate), blend(model, self.variance, spread, rate))
