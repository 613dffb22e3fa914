"""Latent normals that the model sees only through comparisons: probit, ordinal and censored data.

The thresholds cut the line into intervals on which the likelihood is constant. So the integral is a
sum of normal probabilities, and the redraw a truncated normal (Albert and Chib 1993).
"""

import math
from collections.abc import Iterator
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.integrals.integral import Integral, Redraw
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.structure import Layout
from exactdraw.model.summing import SegmentSum
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import Incidence, dependence
from exactdraw.tracing.graph import Node
from exactdraw.tracing.linearity import degree
from exactdraw.tracing.operations import Op

_MOST_THRESHOLDS = 12


class _Comparison(NamedTuple):
    node: Node
    places: np.ndarray
    """For each (threshold, element of the site), the flat place in the node."""


class Thresholds(Integral):
    label = "truncated normal"
    how = "normals seen through a bound, integrated out by their CDF and redrawn truncated"

    def __init__(self, elements: Elements, comparisons: list[_Comparison]) -> None:
        super().__init__(elements, Layout(np.arange(elements.size).reshape(1, -1, 1)))
        (self._name,) = self.names
        self._comparisons = comparisons
        self._terms = [term for term in elements.terms if term.site != self._name]
        self._by_lane = [
            SegmentSum(self.model, self.lane_of_rows(term), elements.size + 1)
            for term in self._terms
        ]
        self.passes = sum(len(each.places) for each in comparisons) + 2

    def log_marginal(self, values: Values) -> Array:
        _, likelihoods, masses = self._intervals(values)
        weights = [each[:-1] + mass for each, mass in zip(likelihoods, masses, strict=True)]
        by_element = variates.log_sum(self.be, self.xp.stack(weights), axis=0)
        return self.xp.concat([by_element, likelihoods[0][-1:]])

    def redraw(self, key: Key, values: Values) -> Redraw:
        model, be, xp = self.model, self.be, self.xp
        ends, likelihoods, masses = self._intervals(values)
        likelihood = xp.stack(likelihoods)[:, :-1]
        weights = likelihood + xp.stack(masses)
        pick, place = be.uniform(key, (2, self.elements.size), model.like)
        chosen = model.index(variates.choose(be, weights, pick))[None]
        infinity = model.zeros(1, self.elements.size) + math.inf
        all_ends = xp.concat([-infinity, xp.stack(ends), infinity])
        low, high = (be.gather(all_ends, chosen + k, axis=0)[0] for k in (0, 1))
        loc, scale = self._prior(values)
        standard = variates.truncated_normal(be, place, (low - loc) / scale, (high - loc) / scale)
        # Rounding must not put a draw on the wrong side of its threshold.
        drawn = loc + scale * standard
        margin = model.eps * (xp.abs(drawn) + model.eps * scale)
        drawn = xp.minimum(xp.maximum(drawn, low + margin), high - margin)
        log_total = variates.log_sum(be, weights, axis=0)
        drawn = xp.where(log_total > -math.inf, drawn, self.elements.take(values))
        prior = -(((drawn - loc) / scale) ** 2) / 2 - xp.log(scale * math.sqrt(math.tau))
        log_prob = xp.sum(prior + be.gather(likelihood, chosen, axis=0)[0] - log_total)
        return Redraw(self.elements.put(values, drawn), log_prob)

    def _prior(self, values: Values) -> tuple[Array, Array]:
        parameters = self.model.factors[self._name].parameters
        loc, scale = (
            self.elements.join({self._name: self.model.get(values, parameters[name])})
            for name in ("loc", "scale")
        )
        return loc, scale

    def _intervals(self, values: Values) -> tuple[list[Array], list[Array], list[Array]]:
        """The thresholds in order, and the log likelihood and log prior mass of each interval."""
        xp = self.xp
        loc, scale = self._prior(values)
        ends = [end for each in self._comparisons for end in self._thresholds(values, each)]
        # An infinite threshold is replaced by one that no mass lies beyond.
        ends = [
            xp.where(xp.isfinite(end), end, loc + xp.where(end < 0, -1e3, 1e3) * scale)
            for end in ends
        ]
        if len(ends) > 1:
            ends = list(xp.unstack(xp.sort(xp.stack(ends), axis=0)))
        inside = [
            ends[0] - 1 - xp.abs(ends[0]),
            *((low + high) / 2 for low, high in pairwise(ends)),
            ends[-1] + 1 + xp.abs(ends[-1]),
        ]
        standard = [None, *((end - loc) / scale for end in ends), None]
        masses = [variates.log_normal_mass(self.be, *pair) for pair in pairwise(standard)]
        return ends, [self._log_likelihood(values, point) for point in inside], masses

    def _thresholds(self, values: Values, comparison: _Comparison) -> Iterator[Array]:
        """Where the two sides of a comparison, which are affine in the site, meet."""
        model, xp = self.model, self.xp
        node = comparison.node

        def gap(vector: Array) -> Array:
            at = self.elements.put(values, vector)
            lesser, greater = (model.get(at, side) for side in node.operands)
            return xp.reshape(xp.broadcast_to(greater - lesser, node.shape), (-1,))

        at_zero, pull_back = self.be.vjp(gap, model.zeros(self.elements.size))
        for places in comparison.places:
            (slopes,) = pull_back(model.array(np.isin(np.arange(node.size), places)))
            is_all = np.array_equal(places, np.arange(node.size))
            yield -(at_zero if is_all else at_zero[model.index(places)]) / slopes

    def _log_likelihood(self, values: Values, point: Array) -> Array:
        at = self.elements.put(values, self.be.stop_gradient(point))
        vectors = summing.arrays(self.model, at, self._terms)
        parts = (by_lane(vector) for by_lane, vector in zip(self._by_lane, vectors, strict=True))
        return summing.valid(self.model, reduce(self.xp.add, parts))


def match(model: Model, name: str) -> Thresholds | None:
    """The integral over a normal site that enters every other term through comparisons alone."""
    prior = model.factors[name]
    site = model.sites[name]
    weight = model.known(prior.weight)
    if (
        model.opaque
        or prior.family is not Family.NORMAL
        or weight is None
        or not (weight == 1).all()
    ):
        return None
    if any(node.depends_on([name]) for node in prior.parameters.values()) or not site.size:
        return None
    elements = Elements(model, [name])
    others = [term for term in elements.terms if term.site != name]
    reached = graph.downstream([term.node for term in others], [name], partial(_parents, Op.LESS))
    nodes = [node for node in reached if node.op is Op.LESS]
    if not nodes or any(node.run is None for node in reached):
        return None
    if max(degree(model.be, [side for node in nodes for side in node.operands], [name])) > 1:
        return None
    comparisons = []
    found = dependence(model.be, nodes, name, model.seed_incidence(name))
    for node, (incidence, _) in zip(nodes, found, strict=True):
        places = _places(incidence, node.size, site.size)
        if places is None:
            return None
        comparisons.append(_Comparison(node, places))
    if sum(len(each.places) for each in comparisons) > _MOST_THRESHOLDS:
        return None
    for term in others:
        incidence = elements.incidence[term]
        if site.size > 1 and (incidence is None or np.diff(incidence.indptr).max() > 1):
            return None
    return Thresholds(elements, comparisons)


def _places(incidence: Incidence, rows: int, size: int) -> np.ndarray | None:
    """The rows of each element, if each row has one element and all have equally many rows."""
    if size == 1:
        return np.arange(rows)[:, None]
    if incidence is None or (np.diff(incidence.indptr) != 1).any():
        return None
    if np.ptp(np.bincount(incidence.indices, minlength=size)):
        return None
    return np.argsort(incidence.indices, kind="stable").reshape(size, -1).T


def _parents(stop: Op, node: Node) -> list[Node]:
    return [] if node.op is stop else graph.linked(node)
