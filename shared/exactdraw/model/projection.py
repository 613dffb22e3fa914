"""The nearest integer values that meet a model's linear constraints, by integer programming."""

from collections.abc import Callable, Collection

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import hstack, vstack

from exactdraw.model.host import Values
from exactdraw.model.ties import Relation, Tie, Ties
from exactdraw.model.verification import Probe
from exactdraw.tracing import graph

_DOUBLINGS = 24
_MOST_SECONDS = 30
# A sum may miss its target by this share of its smallest weight, which allows for rounding.
_ROUNDING = 0.01


def project(
    probe: Probe, rng: np.random.Generator, values: Values, free: Collection[str]
) -> Values:
    """`values` with the `free` integer sites changed to meet the linear ties, if possible."""
    model = probe.model
    ties = Ties(model)
    if not any(tie.joins for tie in ties.hard):
        return values
    elements = ties.elements
    to_numpy = model.be.to_numpy

    def with_elements(x: np.ndarray) -> Values:
        return elements.put(values, model.array(x))

    x = np.nan_to_num(to_numpy(elements.take(values)).astype(float))
    is_free = elements.spread({name: name in free for name in elements.names})
    low, high = (np.where(is_free, end, x) for end in elements.ends)
    is_possible = _judge(probe, ties, with_elements)
    x = _nearest_possible(is_possible, np.clip(x, low, high), low, high)
    low, high = (_last_possible(is_possible, x, end) for end in (low, high))

    weights = vstack([tie.weights for tie in ties.hard], format="csr")
    sums = graph.evaluate([tie.node for tie in ties.hard], with_elements(x))
    excess = np.concatenate([to_numpy(each).reshape(-1) for each in sums]).astype(float)
    is_exact = np.concatenate([[t.relation is Relation.ZERO] * t.node.size for t in ties.hard])
    rows = (np.diff(weights.indptr) > 0) & np.isfinite(excess)
    slack = _ROUNDING * np.abs(weights.data).min()
    least = np.where(is_exact, -excess - slack, -np.inf)
    most = slack - excess
    costs = rng.uniform(1, 2, 2 * elements.size)
    for _ in range(2):
        # The variables are how far each element goes up, and how far it goes down.
        change = milp(
            costs,
            constraints=LinearConstraint(
                hstack([weights[rows], -weights[rows]]), least[rows], most[rows]
            ),
            integrality=1,
            bounds=Bounds(0, np.concatenate([high - x, x - low])),
            options={"time_limit": _MOST_SECONDS, "mip_rel_gap": 1.0},
        ).x
        if change is None:
            break
        values = with_elements(x + np.round(change[: elements.size] - change[elements.size :]))
        # The graph does not tell < from <=, so a comparison that still fails is a strict one.
        is_strict = np.concatenate([[_fails(probe, t, values)] * t.node.size for t in ties.hard])
        if not is_strict.any():
            break
        most = most - 2 * slack * is_strict
    return values


def _fails(probe: Probe, tie: Tie, values: Values) -> bool:
    if tie.condition is None or tie.relation is Relation.ZERO:
        return False
    holds = probe.model.be.to_numpy(graph.evaluate([tie.condition], values)[0]).reshape(-1)
    return not holds[np.diff(tie.weights.indptr) > 0].all()


Judge = Callable[[np.ndarray], np.ndarray]
"""Whether each element has a positive density at these values, by the terms on it alone."""


def _judge(probe: Probe, ties: Ties, with_elements: Callable[[np.ndarray], Values]) -> Judge:
    model = probe.model
    elements = ties.elements
    truncated = list({term.site: 0 for term in elements.terms if ties.is_own_density(term)})
    masses = [ties.log_masses(name) for name in truncated]
    evaluate_masses = model.compile(lambda values: tuple(graph.evaluate(masses, values)))

    def is_possible(x: np.ndarray) -> np.ndarray:
        values = with_elements(x)
        faults = np.zeros(elements.size)
        for term, vector in zip(model.terms, probe.terms(values), strict=True):
            incidence = elements.incidence.get(term)
            if incidence is not None:
                faults += incidence.T @ (~np.isfinite(vector) & (np.diff(incidence.indptr) == 1))
        for name, found in zip(truncated, evaluate_masses(values) if masses else (), strict=True):
            is_zero = ~np.isfinite(model.be.to_numpy(found)).reshape(-1)
            faults[elements.slices[name]] += is_zero[model.active(name)]
        return faults == 0

    return is_possible


def _nearest_possible(
    is_possible: Judge, x: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    is_found = is_possible(x)
    for step in (sign * 2**power for power in range(_DOUBLINGS) for sign in (1, -1)):
        if is_found.all():
            break
        tried = np.where(is_found, x, np.clip(x + step, low, high))
        is_found |= is_possible(tried)
        x = np.where(is_found, tried, x)
    return x


def _last_possible(is_possible: Judge, x: np.ndarray, end: np.ndarray) -> np.ndarray:
    """How far each element can go from `x` toward `end`, by bisection."""
    outside = np.clip(end, -(2**_DOUBLINGS), 2**_DOUBLINGS)
    inside = np.where(is_possible(outside) | ~is_possible(x), outside, x)
    for _ in range(_DOUBLINGS + 1):
        if (np.abs(outside - inside) <= 1).all():
            break
        middle = np.floor((inside + outside) / 2)
        is_inside = is_possible(middle)
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return inside
