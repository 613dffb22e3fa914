"""The priors of the effects and of the ungated coefficients, and normal stand-ins for them."""

import math
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.selection.predictor import Predictor
from exactdraw.model.elements import Elements
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind


class Normals(NamedTuple):
    mean: Array
    precision: Array


class Slab:
    """The independent priors of the effects, given the other sites."""

    def __init__(self, predictor: Predictor, values: Values) -> None:
        self._model = predictor.model
        self._values = values
        self._name = predictor.coefficients
        self._site = self._model.sites[self._name]
        self.scales = predictor.scales(values)
        mean, precision = stand_ins(Elements(self._model, [self._name]), values)
        self.normals = Normals(mean * self.scales, precision / self.scales**2)
        self._is_normal = self._model.factors[self._name].family is Family.NORMAL

    def log_density(self, positions: Array, effects: Array) -> Array:
        """That of the effects of some columns, in which the number of columns stands for none."""
        model = self._model
        xp = model.be.xp
        size = self._site.size
        inside = xp.where(positions < size, positions, 0)
        if self._is_normal:
            mean, precision = (x[inside] for x in self.normals)
            found = (xp.log(precision / math.tau) - precision * (effects - mean) ** 2) / 2
        else:
            spread = model.be.segment_sum(effects, positions, size + 1)[:-1]
            found = self.log_densities(spread)[inside]
        return xp.sum(xp.where(positions < size, found, 0.0))

    def log_densities(self, effects: Array) -> Array:
        """That of each column's effect."""
        xp = self._model.be.xp
        coefficients = xp.reshape(effects / self.scales, self._site.shape)
        return xp.reshape(self._law().log_prob(coefficients), (-1,)) - xp.log(xp.abs(self.scales))

    def draw(self, key: Key) -> Array:
        """A coefficient for each column."""
        be = self._model.be
        drawn = be.sample(self._law().expand(self._site.shape), key, ())
        return be.xp.reshape(self._model.array(drawn), (-1,))

    def _law(self) -> Any:
        sites = {name: self._values[name] for name in self._model.sites}
        return self._model.host.run(sites).statements[self._name].law


def is_slab(model: Model, name: str, coins: str) -> bool:
    """Whether a site has a location and a scale, one element for each coin, and a plain prior."""
    factor = model.factors[name]
    weight = model.known(factor.weight)
    return (
        model.sites[name].kind is Kind.REAL
        and model.sites[name].size == model.sites[coins].size
        and "scale" in factor.parameters
        and coins not in model.parents(name)
        and not any(node.depends_on([name]) for node in factor.parameters.values())
        and weight is not None
        and bool(np.all(weight == 1))
    )


def stand_ins(elements: Elements, values: Values) -> Normals:
    """Normals with the location and the scale of each prior, or flat ones where it has none."""
    model = elements.model
    means, precisions = {}, {}
    for name in elements.names:
        factor = model.factors[name]
        means[name] = precisions[name] = model.like
        if "scale" in factor.parameters and not any(
            node.depends_on([name]) for node in factor.parameters.values()
        ):
            means[name] = model.get(values, factor.parameters["loc"])
            scale = model.get(values, factor.parameters["scale"])
            precisions[name] = model.get(values, factor.weight) / scale**2
    return Normals(elements.join(means), elements.join(precisions))
