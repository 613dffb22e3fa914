"""The accept step, and the store of accepted draws.

A proposal with ratio r and uniform u is accepted under every bound below its level, log(r / u).
Keeping the levels is what lets a raised bound thin the earlier draws exactly.
"""

from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.loops import compiled
from exactdraw.rejection.trials import Trials

# Its exponential, squared and summed, still fits in float32.
_LARGEST_EXCESS = 35.0


class Tally(NamedTuple):
    """The counts of a run. The sums are of ratio / bound and its square, over all proposals."""

    log_bound: Array
    accepted: Array
    used: Array
    """Proposals up to the last accepted one."""
    proposed: Array
    violations: Array
    total: Array
    total_squares: Array
    violated: Array
    """Whether the present bound has been violated."""
    found: Array
    """Whether the target was positive at any proposal."""


class Store(NamedTuple):
    """Accepted points and their levels. A last, spare row takes what is rejected."""

    points: Array
    levels: Array


@compiled
def empty_tally(backend: Backend, log_bound: Array) -> Tally:
    xp = backend.xp
    none, zero = xp.zeros_like(log_bound, dtype=xp.int32), xp.zeros_like(log_bound)
    return Tally(log_bound, none, none, none, none, zero, zero, violated=none > 0, found=none > 0)


@compiled
def empty_store(backend: Backend, like: Trials, *, size: int) -> Store:
    xp = backend.xp
    points = xp.tile(xp.zeros_like(like.points[:1]), (size + 1, 1))
    return Store(points, xp.zeros_like(points[:, 0], dtype=like.log_target.dtype))


def _rounding(backend: Backend, *terms: Array) -> Array:
    """How far rounding can move a difference of log densities of these sizes."""
    xp = backend.xp
    return xp.finfo(terms[0].dtype).eps * (64 + 2 * sum(xp.abs(term) for term in terms))


def accept(
    backend: Backend, key: Key, tally: Tally, store: Store, batch: Trials
) -> tuple[Tally, Store]:
    """Add what a batch yields to the store, as far as there is room."""
    tally, rows, levels = _sift(backend, key, tally, batch, store.levels.shape[0] - 1)
    points = backend.overwrite(store.points, rows, batch.points)
    return tally, Store(points, backend.overwrite(store.levels, rows, levels))


@compiled
def _sift(
    backend: Backend, key: Key, tally: Tally, batch: Trials, room: int
) -> tuple[Tally, Array, Array]:
    xp, log_ratio = backend.xp, batch.log_ratio(backend)
    excess = log_ratio - tally.log_bound
    log_u = xp.log(backend.uniform(key, excess.shape, excess))
    taken = excess > log_u
    earlier = tally.accepted + xp.cumulative_sum(xp.astype(taken, xp.int32), include_initial=True)
    wanted = earlier[:-1] < room
    above = (excess > _rounding(backend, batch.log_proposal, tally.log_bound)) | (excess == xp.inf)
    ratios = xp.exp(xp.where(excess > _LARGEST_EXCESS, _LARGEST_EXCESS, excess))

    def count(flags: Array) -> Array:
        return xp.sum(flags, dtype=xp.int32)

    tally = Tally(
        tally.log_bound,
        accepted=tally.accepted + count(taken & wanted),
        used=tally.used + count(wanted),
        proposed=tally.proposed + excess.shape[0],
        violations=tally.violations + count(above),
        total=tally.total + xp.sum(ratios),
        total_squares=tally.total_squares + xp.sum(ratios**2),
        violated=xp.any(above),
        found=tally.found | xp.any(log_ratio > -xp.inf),
    )
    return tally, xp.where(taken & wanted, earlier[:-1], room), log_ratio - log_u


@compiled
def raise_bound(
    backend: Backend, tally: Tally, store: Store, log_bound: Array
) -> tuple[Tally, Store]:
    """Keep only the draws that `log_bound` would have accepted."""
    xp, room = backend.xp, store.levels.shape[0] - 1
    ranks = xp.cumulative_sum(xp.ones_like(store.levels, dtype=xp.int32))
    kept = (store.levels > log_bound) & (ranks <= tally.accepted)
    rows = xp.where(kept, xp.cumulative_sum(xp.astype(kept, xp.int32)) - 1, room)
    store = Store(*(backend.put(array, rows, array) for array in store))
    shrinkage = xp.exp(tally.log_bound - log_bound)
    tally = tally._replace(
        log_bound=log_bound,
        accepted=xp.sum(kept, dtype=xp.int32),
        total=tally.total * shrinkage,
        total_squares=tally.total_squares * shrinkage**2,
        violated=xp.zeros_like(tally.violated),
    )
    return tally, store


@compiled
def evidence(backend: Backend, tally: Tally) -> tuple[Array, Array]:
    """The log of the mean ratio, and its standard error."""
    xp = backend.xp
    count = xp.astype(tally.proposed, tally.total.dtype)
    variance = tally.total_squares / tally.total**2 - 1 / count
    log_evidence = tally.log_bound + xp.log(tally.total / count)
    return log_evidence, xp.sqrt(xp.where(variance > 0, variance, 0.0))
