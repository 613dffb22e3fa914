"""The priors of the effects and of the ungated coefficients, and normal stand-ins for them."""

import math
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.gaussian import gradient_of
from exactdraw.gibbs.selection.predictor import (
    Predictor,
    has_location_and_scale,
    joint_normal_terms,
)
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind


class Normals(NamedTuple):
    mean: Array
    precision: Array


class Ungated(NamedTuple):
    """The priors of the ungated coefficients: independent normals, and a joint one for the rest."""

    normals: Normals
    joint_precision: Array
    joint_slope: Array
    """That of the joint law's log density at 0."""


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
        and has_location_and_scale(model, name)
        and coins not in model.parents(name)
        and weight is not None
        and bool(np.all(weight == 1))
    )


def ungated_priors(elements: Elements, values: Values) -> Ungated:
    """The priors of these coefficients, given the other sites."""
    model = elements.model
    be = model.be
    normals = stand_ins(elements, values)
    origin = model.zeros(elements.size)
    terms = [term for name in elements.names for term in joint_normal_terms(model, name)]
    if not terms:
        return Ungated(normals, model.zeros(elements.size, elements.size), origin)

    def log_density(x: Array) -> Array:
        return summing.total(model, elements.put(values, x), terms)

    slope, pull_back = be.vjp(lambda x: gradient_of(be, log_density, x), origin)
    return Ungated(normals, -be.vmap(pull_back)(model.array(np.eye(elements.size)))[0], slope)


def stand_ins(elements: Elements, values: Values) -> Normals:
    """Normals with the location and the scale of each prior, or flat ones where it has none."""
    model = elements.model
    means, precisions = {}, {}
    for name in elements.names:
        factor = model.factors[name]
        means[name] = precisions[name] = model.like
        if has_location_and_scale(model, name):
            means[name] = model.get(values, factor.parameters["loc"])
            scale = model.get(values, factor.parameters["scale"])
            precisions[name] = model.get(values, factor.weight) / scale**2
    return Normals(elements.join(means), elements.join(precisions))
