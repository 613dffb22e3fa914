"""Running averages over warm-up."""

from typing import NamedTuple

from exactdraw.backend import Array
from exactdraw.gibbs.model import Model
from exactdraw.gibbs.sweep import Clock


def learning_rate(model: Model, clock: Clock, memory: int = 10) -> Array:
    """The weight of this sweep in an average.

    The first half of warm-up remembers about `memory` sweeps, so that it forgets a bad start. The
    second half remembers all.
    """
    xp, step = model.be.xp, model.be.asarray(clock.step, model.like)
    settled = xp.clip(step - clock.num_warmup // 2, min=0.0)
    return 1 / xp.minimum(step + 2, settled + memory)


def blend(model: Model, mean: Array, new: Array, rate: Array) -> Array:
    """Move `mean` toward the finite elements of `new`."""
    moved = mean + rate * (new - mean)
    return model.be.xp.where(model.be.xp.isfinite(moved), moved, mean)


class Moments(NamedTuple):
    mean: Array
    variance: Array

    @classmethod
    def standard(cls, model: Model, *shape: int) -> "Moments":
        return cls(model.zeros(*shape), model.zeros(*shape) + 1)

    def add(self, model: Model, x: Array, rate: Array, variance: Array = 0.0) -> "Moments":
        """Take in a point, or a distribution with mean `x` and this `variance`."""
        spread = (1 - rate) * (x - self.mean) ** 2 + variance
        return Moments(blend(model, self.mean, x, rate), blend(model, self.variance, spread, rate))
