"""A few draws from each of many targets, by rejection from each one's three-tangent hull.

Such a hull accepts about 7 proposals in 8, so adapting it would not repay the cost
(Hörmann, Leydold and Derflinger 2004, Automatic Nonuniform Random Variate Generation, chapter 4).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import hull as hulls
from exactdraw.envelope import inspection, search
from exactdraw.envelope.faults import Fault, flag, or_nan
from exactdraw.envelope.target import Target, evaluate, interior
from exactdraw.loops import iterate

_TRIES_PER_PASS = 6
_MAX_PASSES = 2400


class Proposals(NamedTuple):
    """Points that have faced the rejection test."""

    x: Array
    excess: Array
    """The target's height above the hull, or NaN where the point was rejected."""


def draw(be: Backend, key: Key, target: Target, count: int) -> tuple[Array, Array]:
    """Independent draws of shape (count, lanes), NaN where there is a fault, and the faults."""
    xp = be.xp
    lanes = target.low.shape[0]
    audit_key, first_key, retry_key = be.split(key, 3)
    survey, _ = search.explore(be, target)
    fault = inspection.audit(be, audit_key, target, survey)
    hull = survey.hull(be)
    top = survey.centre.value
    floor = xp.min(survey.flanks.value, axis=0) - top - survey.slack
    low, high = interior(be, target)

    def attempt(key: Key, tries: int, pick: Callable[[Array], Array]) -> Proposals:
        """So many rows of proposals, for the lanes that `pick` takes from an array."""
        own_hull = hulls.Hull(*(pick(field)[:, None] for field in hull))
        u = be.uniform(key, (3, tries, own_hull.peak.shape[-1]), top)
        x, height = hulls.propose(be, own_hull, u[0], u[1])
        x = keep_inside(be, x, pick(low), pick(high))
        value = evaluate(be, target.map(pick), x) - pick(top)
        excess = xp.where(xp.log(u[2]) < value - height, value - height, math.nan)
        # A dip between the flanks disproves concavity, and is passed on as an infinite excess.
        between = (x > pick(survey.flanks.x[0])) & (x < pick(survey.flanks.x[1]))
        return Proposals(x, xp.where(between & (value < pick(floor)), math.inf, excess))

    def retry(key: Key, slots: Array) -> Proposals:
        return attempt(key, _TRIES_PER_PASS, lambda array: be.take(array, slots % lanes))

    x, excess = attempt(first_key, count, lambda array: array)
    excess = xp.where(fault == 0, excess, 0.0)
    first = Proposals(xp.reshape(x, (-1,)), xp.reshape(excess, (-1,)))
    accepted, _ = until_accepted(be, retry_key, retry, first)

    worst = xp.max(xp.reshape(accepted.excess, (count, lanes)), axis=0)
    fault = flag(be, fault, worst > survey.slack, Fault.NOT_CONCAVE)
    fault = flag(be, fault, xp.isnan(worst), Fault.UNSETTLED)
    return or_nan(be, xp.reshape(accepted.x, (count, lanes)), fault), fault


def keep_inside(be: Backend, x: Array, low: Array, high: Array) -> Array:
    """`x` clipped to [low, high]. The NaN from the hull of a failed lane becomes `low`."""
    return be.xp.where(x > low, be.xp.minimum(x, high), low)


class _Retries(NamedTuple):
    key: Key
    proposals: Proposals
    num_made: Array | int


def until_accepted(
    be: Backend, key: Key, retry: Callable[[Key, Array], Proposals], proposals: Proposals
) -> tuple[Proposals, Array | int]:
    """Replace the rejected ones in a vector of proposals.

    Args:
        be: The backend.
        key: A random key.
        retry: Maps a key and some slots of the vector to a few rows of new proposals for them.
        proposals: The first attempt.

    Returns:
        The proposals, which are all accepted unless the hull is hopeless, and the number made anew.
    """
    xp = be.xp
    size = proposals.x.shape[0]
    slots_per_pass = size // 6 + 1 if size > 256 else size

    def step(state: _Retries) -> _Retries:
        key, retry_key = be.split(state.key)
        slots = be.positions(xp.isnan(state.proposals.excess), slots_per_pass)
        rows = retry(retry_key, slots)
        x = rows.x[0]
        excess = rows.excess[0]
        for row in range(1, rows.x.shape[0]):
            rejected = xp.isnan(excess)
            x = xp.where(rejected, rows.x[row], x)
            excess = xp.where(rejected, rows.excess[row], excess)
        proposals = Proposals(
            be.scatter(state.proposals.x, slots, x),
            be.scatter(state.proposals.excess, slots, excess),
        )
        return _Retries(key, proposals, state.num_made + math.prod(rows.x.shape))

    def any_rejected(state: _Retries) -> Array:
        return xp.any(xp.isnan(state.proposals.excess))

    state = iterate(be, any_rejected, step, _Retries(key, proposals, 0), _MAX_PASSES)
    return state.proposals, state.num_made
