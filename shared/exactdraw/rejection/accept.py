"""The accept step, and the store of accepted draws.

A proposal with ratio r and uniform u is accepted under every log bound below its level, log(r / u).
Keeping the levels is what lets a raised bound thin the earlier draws exactly.
"""

from typing import NamedTuple

from exactdraw.arrays import arange, count
from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.rounds import compiled
from exactdraw.rejection.trials import Trials

# Its exponential, squared and summed, still fits in float32.
_LARGEST_EXCESS = 35.0


class Tally(NamedTuple):
    """The counts of a run."""

    log_bound: Array
    accepted: Array
    used: Array
    """Proposals up to the last accepted one."""
    proposed: Array
    violations: Array
    total: Array
    """The sum of ratio / bound over all proposals."""
    total_squares: Array
    violated: Array
    """Whether the present bound has been violated."""
    found_support: Array
    """Whether the target was positive at any proposal."""


class Store(NamedTuple):
    """Room for the wanted draws. The first `Tally.accepted` rows are filled."""

    points: Array
    levels: Array


@compiled
def empty_tally(be: Backend, log_bound: Array) -> Tally:
    """The tally before any proposal."""
    xp = be.xp
    none = xp.zeros_like(log_bound, dtype=xp.int32)
    return Tally(
        log_bound,
        accepted=none,
        used=none,
        proposed=none,
        violations=none,
        total=xp.zeros_like(log_bound),
        total_squares=xp.zeros_like(log_bound),
        violated=none > 0,
        found_support=none > 0,
    )


@compiled
def empty_store(be: Backend, like: Trials, *, size: int) -> Store:
    """Room for `size` points like those of a batch."""
    xp = be.xp
    points = xp.tile(xp.zeros_like(like.points[:1]), (size, 1))
    return Store(points, xp.zeros_like(points[:, 0], dtype=like.log_target.dtype))


def accept(be: Backend, key: Key, tally: Tally, store: Store, batch: Trials) -> tuple[Tally, Store]:
    """Add what `batch` yields to `store`, as far as there is room. The old store is used up."""
    tally, rows, levels = _decide(be, key, tally, batch, len(store.levels))
    points = be.scatter(store.points, rows, batch.points)
    return tally, Store(points, be.scatter(store.levels, rows, levels))


@compiled
def _decide(
    be: Backend, key: Key, tally: Tally, batch: Trials, room: int
) -> tuple[Tally, Array, Array]:
    """The new tally, each proposal's row in the store (past the end if none), and its level."""
    xp = be.xp
    log_ratio = batch.log_ratio(be)
    excess = log_ratio - tally.log_bound
    log_u = xp.log(be.uniform(key, excess.shape, excess))
    accepted = excess > log_u

    accepted_before = xp.cumulative_sum(xp.astype(accepted, xp.int32), include_initial=True)
    rows = tally.accepted + accepted_before[:-1]
    needed = rows < room

    # Rounding can move a difference of log densities of these sizes so far.
    magnitude = xp.abs(batch.log_proposal) + xp.abs(tally.log_bound)
    rounding = xp.finfo(excess.dtype).eps * (64 + 2 * magnitude)
    violating = (excess > rounding) | (excess == xp.inf)

    ratios = xp.exp(xp.clip(excess, None, _LARGEST_EXCESS))
    tally = Tally(
        tally.log_bound,
        accepted=tally.accepted + count(be, accepted & needed),
        used=tally.used + count(be, needed),
        proposed=tally.proposed + len(excess),
        violations=tally.violations + count(be, violating),
        total=tally.total + xp.sum(ratios),
        total_squares=tally.total_squares + xp.sum(ratios**2),
        violated=xp.any(violating),
        found_support=tally.found_support | xp.any(log_ratio > -xp.inf),
    )
    return tally, xp.where(accepted, rows, room), log_ratio - log_u


@compiled
def raise_bound(be: Backend, tally: Tally, store: Store, log_bound: Array) -> tuple[Tally, Store]:
    """The tally and the store as they would be had `log_bound` been used from the start."""
    xp = be.xp
    room = len(store.levels)
    filled = arange(be, room, store.levels) < tally.accepted
    kept = filled & (store.levels > log_bound)
    rows = xp.where(kept, xp.cumulative_sum(xp.astype(kept, xp.int32)) - 1, room)
    store = Store(*(be.scatter(xp.zeros_like(array), rows, array) for array in store))

    shrinkage = xp.exp(tally.log_bound - log_bound)
    tally = tally._replace(
        log_bound=log_bound,
        accepted=count(be, kept),
        total=tally.total * shrinkage,
        total_squares=tally.total_squares * shrinkage**2,
        violated=xp.zeros_like(tally.violated),
    )
    return tally, store


@compiled
def evidence(be: Backend, tally: Tally) -> tuple[Array, Array]:
    """The log of the mean ratio, which estimates the target's integral, and its standard error."""
    xp = be.xp
    proposed = xp.astype(tally.proposed, tally.total.dtype)
    log_evidence = tally.log_bound + xp.log(tally.total / proposed)
    relative_variance = tally.total_squares / tally.total**2 - 1 / proposed
    return log_evidence, xp.sqrt(xp.where(relative_variance > 0, relative_variance, 0.0))
