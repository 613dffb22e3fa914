"""Slice steps on the scalars that the columns share: a noise scale, a slab's scale, a prior share.

Thousands of coefficients that are off would pin the slab's scale to its last value. So they are
integrated out, and the caller must redraw them. The effects that are on stay fixed, and with them
the predictor, so no step touches the design.
"""

from collections.abc import Sequence

from exactdraw.backend import Array, Key
from exactdraw.gibbs.selection.predictor import Predictor
from exactdraw.gibbs.selection.slab import Slab
from exactdraw.gibbs.updates.slicing import random_width, slice_step
from exactdraw.model import summing
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.host import Values
from exactdraw.model.model import Role
from exactdraw.model.sites import Kind


class Parameter:
    def __init__(self, predictor: Predictor, name: str) -> None:
        self.name = name
        self._predictor = predictor
        self._model = model = predictor.model
        self._coordinates = Coordinates(model, [name])
        self._terms = [
            term
            for term in self._coordinates.terms
            if term.site != predictor.coefficients or term.role is Role.WALL
        ]
        is_parent = name in model.parents(predictor.coefficients)
        self._moves_slab = is_parent or predictor.product.depends_on([name])

    def step(
        self, key: Key, values: Values, on: Array, effects: Array, variance: Array
    ) -> tuple[Values, Array]:
        """The values after one step, and the parameter on the unconstrained scale.

        Args:
            key: the source of randomness.
            values: all sites, and the predictor as `Predictor.given` adds it.
            on: the coins.
            effects: the effect of each column that is on.
            variance: what warm-up has seen of the parameter's.
        """
        model = self._model
        xp = model.be.xp
        enter_key, width_key, slice_key = model.be.split(key, 3)
        context = summing.prepare(model, values, self._terms, [self.name])

        def log_density(free: Array) -> Array:
            moved, log_jacobian = self._coordinates.unflatten(context, free)
            found = summing.total(model, moved, self._terms) + log_jacobian
            if not self._moves_slab:
                return found
            by_column = Slab(self._predictor, moved).log_densities(effects)
            return found + xp.sum(xp.where(on > 0, by_column, 0.0))

        start = self._coordinates.flatten(enter_key, values)
        width = random_width(model, width_key, variance)
        free = slice_step(model, slice_key, log_density, start, width, model.zeros(1) == 0)
        return self._coordinates.unflatten(values, free).values, free


def find(predictor: Predictor, names: Sequence[str]) -> list[Parameter]:
    """Those of `names` that are scalars of the likelihood, the slab or the coins' prior."""
    model = predictor.model
    terms = model.terms_on([predictor.coins, predictor.coefficients])
    return [
        Parameter(predictor, name)
        for name in names
        if model.sites[name].kind in (Kind.REAL, Kind.BOUNDED)
        and model.sites[name].size == 1
        and name not in predictor.ungated.names
        and any(term.node.depends_on([name]) for term in terms)
        and not predictor.offset_rests_on(name)
    ]
