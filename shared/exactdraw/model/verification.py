"""Checks that the graph is the model, and that what was derived from it holds in numbers."""

import numpy as np

from exactdraw.model import summing
from exactdraw.model.host import Simulation, Values
from exactdraw.model.model import Model, Role
from exactdraw.tracing import graph
from exactdraw.tracing.violation import violations


class Probe:
    """The terms of a model and the distances to its hard constraints, as NumPy vectors."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.distances = violations(model.be, [term.node for term in model.terms], model.like)
        self._terms = model.compile(
            lambda values: tuple(summing.arrays(model, values, model.terms))
        )
        self._distances = model.compile(
            lambda values: tuple(graph.evaluate(self.distances, values))
        )

    def terms(self, values: Values) -> list[np.ndarray]:
        return [self.model.be.to_numpy(x).astype(float) for x in self._terms(values)]

    def violations(self, values: Values) -> list[np.ndarray]:
        found = self._distances(values) if self.distances else ()
        return [self.model.be.to_numpy(x).astype(float).reshape(-1) for x in found]

    def total(self, values: Values) -> float:
        """The log density up to a constant, which is -inf where it is not a finite number."""
        with np.errstate(invalid="ignore"):
            total = sum(vector.sum() for vector in self.terms(values))
        return float(total) if np.isfinite(total) else -np.inf


def matches_real_runs(probe: Probe, first: Simulation, second: Simulation) -> bool:
    """Whether each statement changes between two real runs by as much as its terms do."""
    model = probe.model
    ours = [probe.terms(run.values) for run in (first, second)]
    for name in model.factors:
        own = [k for k, t in enumerate(model.terms) if t.site == name and t.role is Role.DENSITY]
        real = np.array([float(run.log_densities[name]) for run in (first, second)])
        if not np.isfinite(real).all():
            continue
        with np.errstate(invalid="ignore"):
            totals = np.array([sum(terms[k].sum() for k in own) for terms in ours], float)
        size = np.abs(real).sum() + sum(np.abs(terms[k]).sum() for terms in ours for k in own)
        error = abs((totals[0] - totals[1]) - (real[0] - real[1]))
        if not error <= np.sqrt(model.eps) * (1 + size):
            return False
    return True


def matches_dependence(probe: Probe, rng: np.random.Generator, old: Values, new: Values) -> bool:
    """Whether new values for a random half of each site leave alone the rows said to be free."""
    model = probe.model
    be = model.be
    before = dict(zip(model.terms, probe.terms(old), strict=True))
    for name, site in model.sites.items():
        if site.size <= site.unit:
            continue
        changed = np.repeat(rng.random(site.size // site.unit) < 0.5, site.unit)
        mixed = np.where(
            changed.reshape(site.shape), be.to_numpy(new[name]), be.to_numpy(old[name])
        )
        values = old | {name: be.asarray(mixed, old[name])}
        after = dict(zip(model.terms, probe.terms(values), strict=True))
        touched = (model.seed_incidence(name).T @ changed)[model.active(name)]
        for term, (incidence, _) in model.dependence(name).items():
            if incidence is None:
                continue
            free = ~(incidence @ touched) & np.isfinite(before[term]) & np.isfinite(after[term])
            if not np.allclose(before[term][free], after[term][free], rtol=np.sqrt(model.eps)):
                return False
    return True
