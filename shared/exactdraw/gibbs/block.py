"""Continuous sites as one unconstrained vector."""

import math
from collections.abc import Collection

from exactdraw.backend import Array
from exactdraw.gibbs.model import Model, Values


class Block:
    """The conditional density of some continuous sites on the unconstrained scale."""

    def __init__(self, model: Model, names: Collection[str]) -> None:
        self.model = model
        self.names = [name for name in model.sites if name in names]
        self.sizes = {name: math.prod(model.sites[name].free_shape) for name in self.names}
        self.size = sum(self.sizes.values())
        self.terms = model.terms(names, without=[("inside", name) for name in names])

    def flatten(self, values: Values) -> Array:
        xp = self.model.be.xp
        return xp.concat([xp.reshape(self.model.unconstrain(values, n), (-1,)) for n in self.names])

    def unflatten(self, values: Values, vector: Array) -> tuple[Values, Array]:
        """`values` with the block set from `vector`, and the log Jacobian of that map."""
        xp, start, log_jacobian = self.model.be.xp, 0, self.model.like
        for name, size in self.sizes.items():
            site = self.model.sites[name]
            free = xp.astype(xp.reshape(vector[start : start + size], site.free_shape), site.dtype)
            value, stretch = self.model.constrain(values, name, free)
            values, log_jacobian = {**values, name: value}, log_jacobian + xp.sum(stretch)
            start += size
        return values, log_jacobian

    def log_density(self, values: Values, vector: Array) -> Array:
        values, log_jacobian = self.unflatten(values, vector)
        return self.model.total(values, self.terms) + log_jacobian
