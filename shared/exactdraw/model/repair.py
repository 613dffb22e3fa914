"""A local search for values that meet a model's hard constraints."""

from collections.abc import Collection, Sequence

import numpy as np

from exactdraw.model import structure
from exactdraw.model.host import Values
from exactdraw.model.sites import SCALAR, Kind
from exactdraw.model.verification import Probe
from exactdraw.tracing.dependence import dependence, selection

_MOST_TRIALS = 100_000
# The search gives up after this many trials for each colour, and a few more, without progress.
_PATIENCE = 30
_LEAST_PATIENCE = 600


def repair(
    probe: Probe, rng: np.random.Generator, pool: Sequence[Values], free: Collection[str]
) -> Values:
    """Change the `free` sites of `pool[0]` until no term is infinite, or the search stalls.

    Conditionally independent units try new values at once, and each keeps its own if it comes no
    further from its constraints. The other members of `pool` supply those values.
    """
    values = pool[0]
    sites = [_SiteSearch(probe, name, pool) for name in probe.model.sites if name in free]
    turns = [(site, colour) for site in sites for colour in range(site.turns)]
    faults = _faults(probe, values)
    least = (np.inf, np.inf)
    stalled = 0
    for trial in range(_MOST_TRIALS if turns else 0):
        score = _score(probe, faults)
        stalled = 0 if score < least else stalled + 1
        least = min(score, least)
        if score[0] == 0 or stalled > _LEAST_PATIENCE + _PATIENCE * len(turns):
            break
        if trial % len(turns) == 0:
            rng.shuffle(turns)
        site, colour = turns[trial % len(turns)]
        values, faults = site.step(rng, values, faults, colour)
    return values


def _faults(probe: Probe, values: Values) -> list[np.ndarray]:
    """1 for each row of a term that is not finite, and then the distances to the constraints."""
    broken = [1.0 * ~np.isfinite(vector) for vector in probe.terms(values)]
    return broken + [
        np.nan_to_num(vector, nan=1.0, posinf=1.0) for vector in probe.violations(values)
    ]


def _score(probe: Probe, faults: list[np.ndarray]) -> tuple[float, float]:
    count = len(probe.model.terms)
    return sum(x.sum() for x in faults[:count]), sum(x.sum() for x in faults[count:])


class _SiteSearch:
    def __init__(self, probe: Probe, name: str, pool: Sequence[Values]) -> None:
        model = probe.model
        self._probe = probe
        self._name = name
        self._site = site = model.sites[name]
        self._unit = site.shape[-1] if site.kind in (Kind.SUBSET, Kind.COUNTS) else site.unit
        self._pool = np.stack([self._rows(values) for values in pool])
        units = site.size // self._unit
        elements = np.arange(site.size)
        seed = selection(elements, elements // self._unit, (site.size, units))
        nodes = [*(term.node for term in model.terms), *probe.distances]
        self._incidences = [found.incidence for found in dependence(model.be, nodes, name, seed)]
        self._colours = structure.colouring(structure.neighbours(self._incidences, units), units)
        self.turns = int(self._colours.max()) + 1

    def step(
        self, rng: np.random.Generator, values: Values, faults: list[np.ndarray], colour: int
    ) -> tuple[Values, list[np.ndarray]]:
        before = self._by_unit(faults)
        chosen = (self._colours == colour) & (before > 0)
        if not chosen.any():
            return values, faults
        rows = self._rows(values)
        tried = np.where(chosen[:, None], self._propose(rng, rows), rows)
        new_values = self._with(values, tried)
        new_faults = _faults(self._probe, new_values)
        after = self._by_unit(new_faults)
        kept = (after < before) | ((after == before) & self._may_drift(rng, values, new_values))
        if kept[chosen].all():
            return new_values, new_faults
        if not kept[chosen].any():
            return values, faults
        values = self._with(values, np.where(kept[:, None], tried, rows))
        return values, _faults(self._probe, values)

    def _may_drift(self, rng: np.random.Generator, old: Values, new: Values) -> np.ndarray | bool:
        """A Metropolis test on the prior, lest real values that mend nothing wander off."""
        if self._site.kind not in SCALAR:
            return True
        terms = zip(self._probe.model.terms, *map(self._probe.terms, (old, new)), strict=True)
        with np.errstate(invalid="ignore"):
            falls = [
                np.nan_to_num(before - after, posinf=0, neginf=0) * (term.site == self._name)
                for term, before, after in terms
            ]
        return self._by_unit(falls) < rng.exponential(size=len(self._colours))

    def _propose(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        """A value from the pool or, for scalars, often a step of any size from the present one."""
        units = np.arange(len(rows))
        drawn = self._pool[rng.integers(len(self._pool), size=len(rows)), units]
        kind = self._site.kind
        if kind is Kind.COINS:
            return 1 - rows
        if kind not in (*SCALAR, Kind.INTEGER):
            return np.where(np.isfinite(drawn), drawn, rows)
        with np.errstate(all="ignore"):
            size = np.abs(drawn - rows) + np.abs(rows) / 10 + (kind is Kind.INTEGER)
            step = size * rng.standard_cauchy(rows.shape) * 10 ** rng.uniform(-2, 0, rows.shape)
            step = np.sign(step) * np.ceil(np.abs(step)) if kind is Kind.INTEGER else step
            tried = np.where(rng.random(rows.shape) < 0.25, drawn, rows + step)
        return np.where(self._is_inside(tried), tried, rows)

    def _is_inside(self, rows: np.ndarray) -> np.ndarray:
        model = self._probe.model
        factor = model.factors[self._name]
        value = rows.reshape(self._site.shape)
        inside = np.abs(value) < (2**24 if self._site.kind is Kind.INTEGER else 1e30)
        for side, (end, bound) in enumerate(
            zip((factor.low, factor.high), model.intervals[self._name], strict=True)
        ):
            known = model.known(end) if end else None
            gap = (value - (bound if known is None else known)) * (1 - 2 * side)
            inside = inside & (gap >= 0 if self._site.kind is Kind.INTEGER else gap > 0)
        return inside.reshape(rows.shape)

    def _by_unit(self, vectors: list[np.ndarray]) -> np.ndarray:
        """Each unit's total, of vectors for the terms and perhaps for the distances too."""
        found = np.zeros(len(self._colours))
        for incidence, vector in zip(self._incidences, vectors, strict=False):
            found = found + (vector.sum() if incidence is None else incidence.T @ vector)
        return found

    def _rows(self, values: Values) -> np.ndarray:
        return (
            self._probe.model.be.to_numpy(values[self._name]).astype(float).reshape(-1, self._unit)
        )

    def _with(self, values: Values, rows: np.ndarray) -> Values:
        new = self._probe.model.be.asarray(rows.reshape(self._site.shape), values[self._name])
        return values | {self._name: new}
