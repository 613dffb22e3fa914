"""A few draws from each of many targets, by rejection from each one's three-tangent hull."""

import math
from collections.abc import Callable
from typing import Any

from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import hull as hulls
from exactdraw.envelope.faults import Fault, flag, or_nan
from exactdraw.envelope.search import survey
from exactdraw.envelope.target import Target, evaluate, interior

_TRIES_PER_PASS, _MAX_PASSES = 6, 400


def draw(be: Backend, target: Target, key: Key, count: int) -> tuple[Array, Array]:
    """Draws of shape (count, lanes), and each lane's fault."""
    xp, lanes = be.xp, target.low.shape[0]
    found = survey(be, target, thrifty=lanes > 1024)
    hull, (low, high), top = found.hull(be), interior(be, target), found.centre.value
    floor = xp.min(found.flanks.value, axis=0) - top - found.slack
    # A failed lane has no hull, and a host may refuse to evaluate at NaN.
    low, high = (xp.where(found.fault == 0, end, (low + high) / 2) for end in (low, high))

    def attempt(key: Key, tries: int, pick: Callable[[Array], Array]) -> tuple[Array, Array]:
        own = hulls.Hull(*(pick(field)[:, None] for field in hull))
        u = be.uniform(key, (3, tries, own.peak.shape[-1]), top)
        x, height = hulls.propose(be, own, u[0], u[1])
        x = xp.where(x > pick(low), xp.minimum(x, pick(high)), pick(low))
        value = evaluate(be, target.map(pick), x) - pick(top)
        excess = xp.where(xp.log(u[2]) < value - height, value - height, math.nan)
        between = (x > pick(found.flanks.x[0])) & (x < pick(found.flanks.x[1]))
        return x, xp.where(between & (value < pick(floor)), math.inf, excess)

    def retry(key: Key, slots: Array) -> tuple[Array, Array]:
        return attempt(key, _TRIES_PER_PASS, lambda part: be.take(part, slots % lanes))

    first_key, key = be.split(key)
    x, excess = attempt(first_key, count, lambda part: part)
    excess = xp.where(found.fault == 0, excess, 0.0)
    x, excess, _ = until_accepted(be, key, retry, xp.reshape(x, (-1,)), xp.reshape(excess, (-1,)))
    x, excess = xp.reshape(x, (count, lanes)), xp.reshape(excess, (count, lanes))
    # A proposal above the hull is always kept, and so is one in a dip between the flanks.
    worst = xp.max(excess, axis=0)
    fault = flag(be, found.fault, worst > found.slack, Fault.NOT_CONCAVE)
    fault = flag(be, fault, xp.isnan(worst), Fault.UNSETTLED)
    return or_nan(be, x, fault), fault


def until_accepted(
    be: Backend,
    key: Key,
    retry: Callable[[Key, Array], tuple[Array, Array]],
    x: Array,
    excess: Array,
) -> tuple[Array, Array, Any]:
    """Replace the rejected proposals, and count the new ones.

    `excess` is the target's height above the hull, or NaN for a rejected proposal.
    `retry(key, slots)` gives a few rows of fresh `x` and `excess` for those slots alone.
    """
    xp, size = be.xp, x.shape[0]

    def waiting(excess: Array, passes: Array) -> Array:
        return xp.isnan(excess) & (passes < _MAX_PASSES)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        key, x, excess, passes, proposals = state
        key, subkey = be.split(key)
        slots = be.positions(waiting(excess, passes), size // 6 + 1 if size > 256 else size)
        xs, excesses = retry(subkey, slots)
        new_x, new_excess = xs[0], excesses[0]
        for row in range(1, xs.shape[0]):
            rejected = xp.isnan(new_excess)
            new_x = xp.where(rejected, xs[row], new_x)
            new_excess = xp.where(rejected, excesses[row], new_excess)
        x, excess = be.scatter(x, slots, new_x), be.scatter(excess, slots, new_excess)
        passes = be.scatter(passes, slots, be.take(passes, slots) + 1)
        return key, x, excess, passes, proposals + math.prod(xs.shape)

    _, x, excess, _, proposals = be.while_loop(
        lambda state: xp.any(waiting(*state[2:4])),
        step,
        (key, x, excess, xp.zeros_like(x, dtype=xp.int32), 0),
    )
    return x, excess, proposals
