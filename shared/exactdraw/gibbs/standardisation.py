"""Random effects under any likelihood, in coordinates in which they are nearly standard normal.

Given its effects, the location and scale of a hierarchy can barely move. With the standardised
effects held fixed they can (Yu and Meng 2011). Here the effects are standardised by a normal
approximation to their whole conditional: the prior, times a quadratic surrogate of the likelihood
that the pilot run fits (Kleppe 2019). That suits weak data and strong data alike, for scalars,
vectors and chains. Any approximation gives a valid sampler, as it is only a change of variables.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array
from exactdraw.gibbs import stand_ins
from exactdraw.gibbs.gaussian import Cells, Cholesky, Precision
from exactdraw.gibbs.integrals import normal
from exactdraw.model import summing
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Role, Term
from exactdraw.model.sites import Kind
from exactdraw.model.structure import Layout
from exactdraw.tracing.linearity import degree
from exactdraw.types import EitherArray

NARROW = 4
WIDE = 256
"""The widest cells that are standardised at first, and where a block mixes poorly without."""


class Surrogate(NamedTuple):
    """A quadratic in the unconstrained effects that stands for their log likelihood."""

    centre: EitherArray
    slope: EitherArray
    precision: EitherArray
    """One block for each cell of the layout."""
    reference: EitherArray
    """The values of the leading coordinates of the block at which the slope holds."""
    cross: EitherArray
    """How the slope changes with each of those coordinates."""


class Effects:
    """Some sites that are standardised together.

    Args:
        coordinates: the sites.
        layout: cells in which the precision of their prior is block tridiagonal.
        prior_terms: the terms that count as that prior.
    """

    def __init__(self, coordinates: Coordinates, layout: Layout, prior_terms: list[Term]) -> None:
        self.coordinates = coordinates
        self.model = model = coordinates.model
        self.names = coordinates.names
        self.size = coordinates.size
        self.cells = Cells(model, layout)
        self.prior_terms = prior_terms
        self._stand_ins = _needing_stand_ins(model, self.names, prior_terms)
        self._exact_terms = [term for term in prior_terms if term.site not in self._stand_ins]

    def standardise(
        self, values: Values, surrogate: Surrogate, leading: Array, free: Array
    ) -> Array:
        """The standardised effects, from the unconstrained ones."""
        cholesky, pull = self._approximation(values, surrogate, leading)
        return self.cells.flatten(
            cholesky.whiten(self.cells.arrange(free - surrogate.centre)) - pull
        )

    def restore(
        self, values: Values, surrogate: Surrogate, leading: Array, standard: Array
    ) -> tuple[Array, Array]:
        """The unconstrained effects, and the log Jacobian of that map."""
        model = self.model
        xp = model.be.xp
        cholesky, pull = self._approximation(values, surrogate, leading)
        white = self.cells.arrange(standard)
        shift = self.cells.flatten(cholesky.colour(pull + white))
        free = surrogate.centre + shift
        log_jacobian = xp.sum(cholesky.log_scale)
        if model.eps < 1e-10:
            return free, log_jacobian
        # Under a tiny scale the effects round to their mean, where the density would be too high.
        # So the normal part of the density is taken before rounding, and the rest after it.
        rounding = model.be.stop_gradient(self.cells.arrange(free - surrogate.centre - shift))
        error = cholesky.whiten(rounding)
        return free, log_jacobian + xp.sum(error * (white + error / 2))

    def log_prior(self, values: Values, free: Array) -> Array:
        """The terms of the prior on the unconstrained scale."""
        values, log_jacobian = self.coordinates.unflatten(values, free)
        total = summing.total(self.model, values, self.prior_terms)
        return total + self.model.be.xp.sum(log_jacobian)

    def _approximation(
        self, values: Values, surrogate: Surrogate, leading: Array
    ) -> tuple[Cholesky, Array]:
        """The factor of the precision, and the whitened step from the centre to the mode."""
        at_centre = self.coordinates.unflatten(values, surrogate.centre).values
        log_prior = partial(self._normal_prior, at_centre)
        gradient, precision = self.cells.expand(log_prior, surrogate.centre)
        slope = surrogate.slope + (leading - surrogate.reference) @ surrogate.cross
        cholesky = self.cells.factorise(precision.plus(Precision(surrogate.precision, None)))
        return cholesky, cholesky.solve_lower(gradient + self.cells.arrange(slope))

    def _normal_prior(self, at_centre: Values, free: Array) -> Array:
        """The log prior, with stand-ins whose widths are those that they have at the centre."""
        model = self.model
        xp = model.be.xp
        values = self.coordinates.unflatten(at_centre, free).values
        total = summing.total(model, values, self._exact_terms)
        for name in self._stand_ins:
            distance = self.coordinates.part(free, name) - stand_ins.location(model, name, values)
            weight = model.get(at_centre, model.factors[name].weight)
            precision = weight * stand_ins.precision(model, name, at_centre)
            total = total - xp.sum(precision * distance**2) / 2
        return total + 0 * xp.sum(free)


def find_effects(
    model: Model, names: Sequence[str], hidden: Collection[str] = (), widest: int = NARROW
) -> list[Effects]:
    """The sites of a block that gain by being standardised, in groups, parents first.

    The change of variables may not depend on the `hidden` sites, which are integrated out.
    """
    if model.opaque:
        return []
    supports = {parent for name in names for parent in model.support_parents(name)}
    left = [
        name
        for name in names
        if model.sites[name].kind in (Kind.REAL, Kind.BOUNDED)
        and name not in supports
        and model.parents(name).isdisjoint(hidden)
        and _is_hierarchical(model, name, names)
    ]
    groups: list[list[str]] = []
    while left:
        chosen, _ = normal.grow(model, left, partial(_layout, model, later=hidden, widest=widest))
        if not chosen:
            break
        if sum(len(model.active(name)) for name in chosen) > 1:
            groups.append(chosen)
        left = [name for name in left if name not in chosen]

    order = list(model.sites)
    members = {name for group in groups for name in group}
    is_nested = any(
        model.parents(name) & (members - set(group)) for group in groups for name in group
    )
    if is_nested:
        groups.sort(key=lambda group: min(map(order.index, group)))
    else:
        groups.reverse()
    found: list[Effects] = []
    for k, group in enumerate(groups):
        later = [*hidden, *(name for other in groups[k + 1 :] for name in other)]
        if layout := _layout(model, group, later, widest):
            found.append(
                Effects(Coordinates(model, group), layout, _prior_terms(model, group, later))
            )
    # The plain sites are mapped first, so their own maps may not wait for an effect.
    standardised = {name for effects in found for name in effects.names}
    waiting = (model.transform_parents(name) for name in names if name not in standardised)
    return found if all(map(standardised.isdisjoint, waiting)) else []


def has_unknown_prior(model: Model, name: str, block: Collection[str]) -> bool:
    """Whether the prior of a site has parameters among the other sites of a block."""
    return any(term.node.depends_on(set(block) - {name}) for term in _own_terms(model, name, block))


def _is_hierarchical(model: Model, name: str, block: Collection[str]) -> bool:
    """Whether a site's prior has unknown parameters, or ties its elements together."""
    is_tied = any(model.dependence(name)[term].cause for term in _own_terms(model, name, block))
    return is_tied or has_unknown_prior(model, name, block)


def _own_terms(model: Model, name: str, block: Collection[str]) -> list[Term]:
    return _prior_terms(model, [name], [other for other in block if name in model.parents(other)])


def _prior_terms(model: Model, group: Collection[str], later: Collection[str]) -> list[Term]:
    """The group's own statements, and any `factor` that is quadratic in it, as an ICAR prior is."""
    found = []
    for term in model.terms_on(group):
        factor = model.factors[term.site]
        is_free_standing = factor.observed and factor.value.size == 0
        is_prior = term.site in group or (is_free_standing and _is_quadratic(model, [term], group))
        if is_prior and term.role is Role.DENSITY and not term.node.depends_on(later):
            found.append(term)
    return found


def _layout(
    model: Model, group: Sequence[str], later: Collection[str], widest: int
) -> Layout | None:
    """Cells that hold the prior and, where they stay narrow, the likelihood too."""
    if _skips_a_level(model, group) or any(not model.parents(n).isdisjoint(later) for n in group):
        return None
    coordinates = Coordinates(model, group)
    terms = _prior_terms(model, group, later)
    of_prior = normal.narrowest(coordinates, [coordinates.incidence[t] for t in terms], widest)
    if of_prior is None:
        return None
    replaced = _needing_stand_ins(model, group, terms)
    exact = [term for term in terms if term.site not in replaced]
    if not all(_can_stand_in(model, name, group) for name in replaced):
        return None
    bounded = [name for name in group if model.sites[name].kind is not Kind.REAL]
    if not _is_quadratic(model, exact, group) or any(t.node.depends_on(bounded) for t in exact):
        return None
    of_all = normal.narrowest(
        coordinates, coordinates.incidence.values(), max(NARROW, of_prior.width)
    )
    return of_all if of_all or len(group) > 1 else of_prior


def _skips_a_level(model: Model, group: Collection[str]) -> bool:
    """Whether a site outside the group lies between two of its members, so that no order suits."""
    below: set[str] = set()
    for name in model.sites:
        parents = model.parents(name)
        if name in group and not parents.isdisjoint(below):
            return True
        if name not in group and not parents.isdisjoint({*group, *below}):
            below.add(name)
    return False


def _needing_stand_ins(model: Model, group: Sequence[str], terms: Sequence[Term]) -> list[str]:
    """The sites of a group whose own statements are not normal in it."""

    def is_normal(name: str) -> bool:
        own = [term for term in terms if term.site == name]
        return model.sites[name].kind is Kind.REAL and _is_quadratic(model, own, group)

    return [name for name in group if not is_normal(name)]


def _can_stand_in(model: Model, name: str, group: Collection[str]) -> bool:
    """Whether a site has a stand-in whose location is affine in the unconstrained group."""
    if not stand_ins.exists(model, name):
        return False
    parameters = model.factors[name].parameters
    if model.sites[name].kind is not Kind.REAL:
        return not any(node.depends_on(group) for node in parameters.values())
    bounded = [other for other in group if model.sites[other].kind is not Kind.REAL]
    loc = parameters["loc"]
    return degree(model.be, [loc], group)[0] <= 1 and not loc.depends_on(bounded)


def _is_quadratic(model: Model, terms: Sequence[Term], group: Collection[str]) -> bool:
    return bool(np.all(np.array(degree(model.be, [term.node for term in terms], group)) <= 2))
