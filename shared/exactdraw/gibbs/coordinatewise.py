"""The full conditionals of continuous elements, as functions of their unconstrained values."""

from collections.abc import Callable, Sequence

from exactdraw.backend import Array, Key, State
from exactdraw.model.conditionals import Conditionals
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.host import Values
from exactdraw.model.model import Model


class Coordinatewise:
    """Some continuous sites, of which none moves the support of another."""

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        self.model = model
        self.coordinates = Coordinates(model, names)
        self.conditionals = Conditionals(self.coordinates)

    def enter(self, key: Key, values: Values) -> tuple[Values, Array]:
        """The context of one update, which is the values and what they share, and the vector."""
        return self.conditionals.prepare(values), self.coordinates.flatten(key, values)

    def log_densities(self, context: Values, point: Array) -> Array:
        """The log conditional of each coordinate, as long as only one colour has changed."""
        values, log_jacobian = self.coordinates.unflatten(context, point)
        return self.conditionals.log_densities(values) + self.coordinates.row_totals(log_jacobian)

    def each_colour(
        self, context: Values, start: Array, update: Callable[[Array, State], State], state: State
    ) -> State:
        """`Conditionals.each_colour`, without the elements that a traced mask leaves idle."""
        model = self.model
        names = self.coordinates.names
        if not any(map(model.has_traced_weight, names)):
            return self.conditionals.each_colour(context, update, state)
        weights: dict[str, Array | float] = dict.fromkeys(names, 1.0)
        for name in names:
            if model.sites[name].unit == 1:
                weights[name] = model.get(context, model.factors[name].weight)
        here, nearby = (
            self.conditionals.log_densities(self.coordinates.unflatten(context, point).values)
            for point in (start, start + 1)
        )
        is_idle = (self.coordinates.join(weights) == 0) & (here == nearby)
        return self.conditionals.each_colour(
            context, lambda chosen, state: update(chosen & ~is_idle, state), state
        )

    def leave(self, context: Values, start: Array, point: Array) -> Values:
        """The values at `point`. An element that has not moved keeps every digit."""
        xp = self.model.be.xp
        values = self.coordinates.unflatten(context, point).values
        for name in self.coordinates.names:
            if self.model.sites[name].unit == 1:
                moved = self.coordinates.part(point != start, name)
                values = values | {name: xp.where(moved, values[name], context[name])}
        return values
