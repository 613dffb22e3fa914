"""The conditionals of a continuous site's lanes, as functions of one point in each."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from exactdraw.backend import Array
from exactdraw.gibbs.lanes import Lanes
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.sites import Field, Kind


class Given(NamedTuple):
    """The state of the model, and which colour of lanes is meant."""

    values: Values
    colour: Any


class Conditional:
    """Of the first of `names`; the lanes also keep the same elements of the others together.

    A point is on the unconstrained scale, but for the lanes marked `plain`.
    """

    def __init__(self, model: Model, names: Sequence[str], without: Collection[Field] = ()) -> None:
        self._model, self._xp, self.name = model, model.be.xp, names[0]
        self.lanes = Lanes(model, names, without=[("inside", self.name), *without])
        self.bounded = model.sites[self.name].kind is Kind.BOUNDED

    def current(self, given: Given, plain: Array | None = None) -> Array:
        free = self.take(given, self._model.unconstrain(given.values, self.name))
        if plain is None:
            return free
        return self._xp.where(plain, self.take(given, given.values[self.name]), free)

    def bounds(self, given: Given) -> list[Array]:
        found = self._model.get(given.values, ("low", self.name), ("high", self.name))
        return [self.take(given, bound) for bound in found]

    def value(self, given: Given, point: Array, plain: Array | None = None) -> tuple[Array, Array]:
        """The lanes' values at `point`, and the log Jacobian; None if the site is unbounded."""
        xp = self._xp
        if not self.bounded:
            return point, None
        free = point if plain is None else xp.where(plain, 0.0, point)
        free = self.lanes.put(xp.zeros_like(given.values[self.name]), given.colour, free)
        found = self._model.constrain(given.values, self.name, free)
        value, log_jacobian = (self.take(given, x) for x in found)
        if plain is None:
            return value, log_jacobian
        return xp.where(plain, point, value), xp.where(plain, 0.0, log_jacobian)

    def log_density(self, given: Given, point: Array, plain: Array | None = None) -> Array:
        value, log_jacobian = self.value(given, point, plain)
        density = self.lanes.log_density(self._with(given, value), given.colour)
        if log_jacobian is None:
            return density
        return self._xp.where(self._xp.isfinite(value), density + log_jacobian, -self._xp.inf)

    def moved(self, given: Given, point: Array, where: Array, plain: Array | None = None) -> Values:
        """The state with some lanes at `point`, and the rest exactly as they were."""
        old = self.take(given, given.values[self.name])
        return self._with(given, self._xp.where(where, self.value(given, point, plain)[0], old))

    def take(self, given: Given, array: Any) -> Array:
        return self.lanes.take(self._model.be.asarray(array, self._model.like), given.colour)

    def _with(self, given: Given, value: Array) -> Values:
        site = self.lanes.put(given.values[self.name], given.colour, value)
        return {**given.values, self.name: site}
