"""The nearest integer values that meet a model's linear constraints, by integer programming."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import hstack, vstack

from exactdraw.backend import Array, Key
from exactdraw.model import summing
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.ties import Relation, Tie, Ties
from exactdraw.tracing import graph

_DOUBLINGS = 24
_MOST_SECONDS = 30
# A sum may miss its target by this share of its smallest weight, which allows for rounding.
_ROUNDING = 0.01

InNumPy = Callable[..., Array]
"""Calls a NumPy function on some of the host's arrays. The result is like the first of them."""

Judge = Callable[[Array], Array]
"""Whether each element has a positive density at these values, by the terms on it alone."""


def project(
    ties: Ties, in_numpy: InNumPy, key: Key, values: Values, free: Collection[str]
) -> Values:
    """`values` with the `free` integer sites changed to meet the linear ties, if possible."""
    model, elements = ties.model, ties.elements
    be = model.be
    x, low, high = model.compile(partial(_ranges, ties, free))(values)
    values = elements.put(values, x)
    if not ties.hard:
        return values
    sums = graph.evaluate([tie.node for tie in ties.hard], values)
    excess = be.xp.concat([be.xp.reshape(model.array(each), (-1,)) for each in sums])
    costs = be.uniform(key, (2 * elements.size,), model.like)
    solve = partial(in_numpy, partial(_solve, ties.hard), x, low, high, excess, costs)
    nearest = solve(model.zeros(len(ties.hard)))
    if not any(map(_may_be_strict, ties.hard)):
        return elements.put(values, nearest)
    # The graph does not tell < from <=, so a comparison that still fails is a strict one.
    is_strict = be.xp.stack([_fails(model, t, elements.put(values, nearest)) for t in ties.hard])
    nearest = be.cond(be.xp.any(is_strict), lambda: solve(is_strict), lambda: nearest)
    return elements.put(values, nearest)


def _solve(ties: Sequence[Tie], *arrays: np.ndarray) -> np.ndarray:
    """The cheapest point in the ranges that takes away the excess of each sum, or else `x`."""
    x, low, high, excess, costs, is_strict = (np.asarray(each, float) for each in arrays)
    sizes = [tie.node.size for tie in ties]
    weights = vstack([tie.weights for tie in ties], format="csr")
    is_exact = np.repeat([tie.relation is Relation.ZERO for tie in ties], sizes)
    rows = (np.diff(weights.indptr) > 0) & np.isfinite(excess)
    slack = _ROUNDING * np.abs(weights.data).min()
    least = np.where(is_exact, -excess - slack, -np.inf)
    most = slack - excess - 2 * slack * np.repeat(is_strict, sizes)
    # The variables are how far each element goes up, and how far it goes down.
    change = milp(
        1 + costs,
        constraints=LinearConstraint(
            hstack([weights[rows], -weights[rows]]), least[rows], most[rows]
        ),
        integrality=1,
        bounds=Bounds(0, np.concatenate([high - x, x - low])),
        options={"time_limit": _MOST_SECONDS, "mip_rel_gap": 1.0},
    ).x
    return x if change is None else x + np.round(change[: len(x)] - change[len(x) :])


def _may_be_strict(tie: Tie) -> bool:
    return tie.condition is not None and tie.relation is not Relation.ZERO


def _fails(model: Model, tie: Tie, values: Values) -> Array:
    xp = model.be.xp
    if tie.condition is None or not _may_be_strict(tie):
        return model.like > 0
    holds = xp.reshape(model.get(values, tie.condition), (-1,))
    return xp.any(holds < model.array(np.diff(tie.weights.indptr) > 0))


def _ranges(ties: Ties, free: Collection[str], values: Values) -> tuple[Array, Array, Array]:
    """The nearest value that each element may have alone, and how far it may go from there."""
    model, elements = ties.model, ties.elements
    xp = model.be.xp
    x = elements.take(values)
    x = xp.where(xp.isfinite(x), x, 0.0)
    is_free = model.array(elements.spread({name: name in free for name in elements.names})) > 0
    ends = xp.where(is_free, model.array(np.stack(elements.ends)), x)
    is_possible = _judge(ties, values)
    x, is_found = _nearest_possible(model, is_possible, x, ends)
    ends = xp.clip(ends, -(2.0**_DOUBLINGS), 2.0**_DOUBLINGS)
    ends = xp.where(is_found, _last_possible(model, is_possible, x, ends), ends)
    return x, xp.minimum(ends[0], x), xp.maximum(ends[1], x)


def _judge(ties: Ties, values: Values) -> Judge:
    model, elements = ties.model, ties.elements
    be, xp = model.be, model.be.xp
    owners = {}
    for term, incidence in elements.incidence.items():
        if incidence is not None and (is_own := np.diff(incidence.indptr) == 1).any():
            owners[term] = np.full(len(is_own), elements.size)
            owners[term][is_own] = incidence.indices[incidence.indptr[:-1][is_own]]
    truncated = {term.site for term in elements.terms if ties.is_own_density(term)}
    masses = {name: ties.log_masses(name) for name in elements.names if name in truncated}

    def is_possible(x: Array) -> Array:
        tried = elements.put(values, x)
        log_masses = {name: model.get(tried, node) for name, node in masses.items()}
        found = xp.isfinite(elements.join(dict.fromkeys(elements.names, model.like) | log_masses))
        vectors = summing.arrays(model, tried, list(owners))
        for vector, owner in zip(vectors, owners.values(), strict=True):
            faults = model.array(~xp.isfinite(vector))
            found = found & (be.segment_sum(faults, model.index(owner), len(x) + 1)[:-1] == 0)
        return found

    return is_possible


def _nearest_possible(
    model: Model, is_possible: Judge, x: Array, ends: Array
) -> tuple[Array, Array]:
    """The first possible value at doubling distances from `x`, and whether there is one."""
    xp = model.be.xp
    steps = model.array([0] + [sign * 2**power for power in range(_DOUBLINGS) for sign in (1, -1)])

    def inside(x: Array) -> Array:
        return xp.minimum(xp.maximum(x, ends[0]), ends[1])

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, x, is_found = state
        tried = xp.where(is_found, x, inside(x + steps[number]))
        is_found = is_found | is_possible(tried)
        return number + 1, xp.where(is_found, tried, x), is_found

    first = (model.index([0]), inside(x), xp.zeros_like(x) > 0)
    return model.be.while_loop(
        lambda state: (state[0][0] < len(steps)) & ~xp.all(state[2]), attempt, first
    )[1:]


def _last_possible(model: Model, is_possible: Judge, x: Array, ends: Array) -> Array:
    """How far each element can go from `x` toward each of its `ends`, by bisection."""
    xp = model.be.xp

    def bisect(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, inside, outside = state
        middle = xp.where(number == 0, outside, inside + xp.floor((outside - inside) / 2))
        is_inside = xp.stack([is_possible(each) for each in xp.unstack(middle)])
        return number + 1, xp.where(is_inside, middle, inside), xp.where(is_inside, outside, middle)

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        is_wide = xp.any(xp.abs(state[2] - state[1]) > 1)
        return (state[0] == 0) | (is_wide & (state[0] < _DOUBLINGS + 2))

    return model.be.while_loop(unfinished, bisect, (model.index(0), xp.stack([x, x]), ends))[1]
