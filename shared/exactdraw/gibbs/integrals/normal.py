"""Sites on which the log density is quadratic, integrated out exactly.

That covers normal effects under normal data, regression coefficients and state-space chains,
however they are spelled. The gradient and the precision come from differentiation. The integral is
the density at the conditional mode times the volume of the conditional, which unlike the usual
completion of the square subtracts no large numbers.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.gaussian import Cells, Cholesky
from exactdraw.gibbs.integrals import gram
from exactdraw.gibbs.integrals.integral import Integral, Redraw
from exactdraw.model import structure, summing
from exactdraw.model.elements import Elements
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind
from exactdraw.model.structure import Layout
from exactdraw.model.summing import SegmentSum
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import Incidence
from exactdraw.tracing.linearity import degree, monomial

_WIDEST_CHAIN = 8
_WIDEST_BLOCK = 256
# A trajectory costs about this many evaluations, so an integral that costs more gains nothing.
_MOST_PASSES = 24


class NormalIntegral(Integral):
    """The integral over some jointly normal sites.

    Args:
        elements: the sites to integrate out.
        layout: cells in which their precision is block tridiagonal.
        changing: all sites that may change between two calls of `prepare`.
    """

    label = "normal"
    layout: Layout

    def __init__(self, elements: Elements, layout: Layout, changing: Collection[str]) -> None:
        super().__init__(elements, layout)
        self._cells = Cells(self.model, layout)
        statements = dict.fromkeys(term.site for term in elements.terms)
        grams = (gram.match(elements, self._cells, name, changing) for name in statements)
        self._grams = [found for found in grams if found]
        compressed = {term for found in self._grams for term in found.terms}
        self._terms = [term for term in elements.terms if term not in compressed]
        self._by_lane = [
            SegmentSum(self.model, self.lane_of_rows(term), layout.lanes + 1)
            for term in self._terms
        ]
        self.passes = 2 * self._cells.passes + 3
        if layout.steps > 1:
            self.how = "a normal chain, integrated out by a Kalman filter and redrawn backward"
        elif layout.lanes > 1:
            self.how = f"normal in {layout.lanes:,} independent groups, integrated out and redrawn"
        else:
            self.how = "a normal block, integrated out and redrawn by one Cholesky factor"

    @property
    def work(self) -> int:
        algebra = self.layout.cells.size * self.layout.width * (8 + self.layout.width // 8)
        return self.passes * graph.work(term.node for term in self._terms) + algebra

    def init(self, values: Values) -> tuple[Any, ...]:
        return tuple(found.matrices(values) for found in self._grams)

    def prepare(self, key: Key, values: Values, tuning: tuple[Any, ...]) -> Values:
        for found, matrices in zip(self._grams, tuning, strict=True):
            values = found.prepare(values, matrices)
        return values

    def log_marginal(self, values: Values) -> Array:
        cholesky, pull = self._conditional(values)
        shift = cholesky.colour(pull)
        at_mode = self._shifted(values, shift)
        found = self.xp.concat([cholesky.log_scale, self.model.zeros(1)])
        vectors = summing.arrays(self.model, at_mode, self._terms)
        for by_lane, vector in zip(self._by_lane, vectors, strict=True):
            found = found + by_lane(vector)
        return sum((each.log_density(values, shift) for each in self._grams), found)

    def redraw(self, key: Key, values: Values) -> Redraw:
        xp = self.xp
        cholesky, pull = self._conditional(values)
        noise = self._cells.arrange(self.be.normal(key, (self.elements.size,), self.model.like))
        shift = cholesky.colour(pull + noise)
        shift = xp.where(xp.isfinite(shift), shift, 0.0)
        log_prob = -xp.sum(noise**2) / 2 - xp.sum(cholesky.log_scale)
        omitted = sum(each.omitted(values) for each in self._grams)
        return Redraw(self._shifted(values, shift), log_prob + omitted)

    def _conditional(self, values: Values) -> tuple[Cholesky, Array]:
        """The factor of the precision, and the whitened step from the values to the mode."""
        gradient, precision = self._cells.expand(
            partial(self._log_density, values), self.elements.take(values)
        )
        for each in self._grams:
            gradient, precision = each.add_to(values, gradient, precision)
        cholesky = self._cells.factorise(precision)
        return cholesky, cholesky.solve_lower(gradient)

    def _log_density(self, values: Values, vector: Array) -> Array:
        total = summing.total(self.model, self.elements.put(values, vector), self._terms)
        return total if self._terms else 0 * self.xp.sum(vector)

    def _shifted(self, values: Values, shift: Array) -> Values:
        return self.elements.put(values, self.elements.take(values) + self._cells.flatten(shift))


def is_quadratic(model: Model, names: Collection[str]) -> bool:
    """Whether some real sites are jointly normal given all the others."""
    if model.opaque or any(model.sites[name].kind is not Kind.REAL for name in names):
        return False
    return max(degree(model.be, [t.node for t in model.terms_on(names)], names), default=0) == 2


def narrowest(elements: Elements, incidences: Iterable[Incidence], widest: int) -> Layout | None:
    """The layout whose precision takes the fewest products to find."""
    neighbours = structure.neighbours(incidences, elements.size)
    found = structure.layouts(neighbours, elements.size, widest)
    found = [layout for layout in found if layout.steps == 1 or layout.width <= _WIDEST_CHAIN]
    return min(found, key=lambda layout: layout.width * min(layout.steps, 3), default=None)


def grow(
    model: Model, names: Sequence[str], layout_of: Callable[[list[str]], Layout | None]
) -> tuple[list[str], Layout | None]:
    """The largest of `names` that has a layout, with each other site that fits in beside it.

    A site fits if it makes the cells no wider than its own are: a slope beside an intercept, or the
    next step of a chain. A mean that all groups share does not.
    """
    chosen: list[str] = []
    layout = None
    for name in sorted(names, key=lambda name: -len(model.active(name))):
        alone = layout_of([name])
        joint = layout_of([*chosen, name]) if alone and chosen else None
        if alone and not chosen:
            chosen, layout = [name], alone
        elif joint and layout and alone and joint.width <= layout.width + alone.width:
            is_padded = joint.cells.size > 2 * (layout.cells.size + alone.cells.size)
            if not is_padded:
                chosen, layout = [*chosen, name], joint
    return chosen, layout


def match(model: Model, names: Sequence[str], changing: Collection[str]) -> NormalIntegral | None:
    """The integral over as many elements of `names` as can be had cheaply."""

    def layout_of(group: Sequence[str]) -> Layout | None:
        if not is_quadratic(model, group):
            return None
        elements = Elements(model, group)
        return narrowest(elements, elements.incidence.values(), _WIDEST_BLOCK)

    chosen, layout = grow(model, names, layout_of)
    if layout is None:
        return None
    integral = NormalIntegral(Elements(model, chosen), layout, changing)
    one_pass = graph.work(term.node for term in model.terms_on(chosen))
    is_cheap = integral.work <= _MOST_PASSES * one_pass + model.host.call_cost
    is_whole = set(changing) <= set(chosen)
    return integral if is_cheap or is_whole else None


def match_given_labels(model: Model, name: str) -> NormalIntegral | None:
    """For means that are looked up by labels, as in `mu[z]`: independent given those labels."""
    if not is_quadratic(model, [name]):
        return None
    elements = Elements(model, [name])
    for term, incidence in elements.incidence.items():
        factor = model.factors[term.site]
        neighbours = structure.neighbours([incidence], elements.size)
        if neighbours is not None and not neighbours.nnz:
            continue
        is_normal = factor.family is Family.NORMAL and not factor.value.depends_on([name])
        if not (is_normal and monomial(model.be, factor.parameters["loc"], name)):
            return match(model, [name], [name])
    return NormalIntegral(elements, Layout(np.arange(elements.size).reshape(1, -1, 1)), [name])
