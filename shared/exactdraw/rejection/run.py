"""The loops of a run: fill the store under a bound, and repair a learned bound that fails."""

import math
from typing import NamedTuple

from tqdm.auto import tqdm

from exactdraw.arrays import arange
from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import accept, checks, defensive, trials
from exactdraw.rejection.accept import Store, Tally
from exactdraw.rejection.bound import highest_ratios
from exactdraw.rejection.climb import Peaks
from exactdraw.rejection.noise import BATCH
from exactdraw.rejection.rounds import compiled, run_rounds
from exactdraw.rejection.trials import Mixture, Proposal, Target, Trials

_SLACK = 0.01
_MAX_REPAIRS = 20
_MOST_MASS_OUTSIDE = 0.1
# A target that was zero at this many proposals is given up.
_PATIENCE = 2**20
# The most that the log density may change between neighbouring floats, in one dimension.
_COARSEST_STEP = 0.25


class Request(NamedTuple):
    """What stays fixed through a run."""

    target: Target
    num_samples: int
    max_proposals: int
    bar: tqdm


class Collection(NamedTuple):
    """The draws collected so far."""

    tally: Tally
    store: Store
    batch: Trials
    """The last proposals."""
    valid: Array
    """False once a check has failed under tracing."""


class _Attempt(NamedTuple):
    """A collection under a learned bound, and the point at which the ratio is highest."""

    collection: Collection
    peak: Array


def start(
    be: Backend, request: Request, log_bound: Array, pilot: Trials, valid: Array
) -> Collection:
    """An empty collection under `log_bound`, which is -inf if it is still to be learned."""
    store = accept.empty_store(be, pilot, size=request.num_samples)
    return Collection(accept.empty_tally(be, log_bound), store, pilot, valid)


def with_given_bound(
    be: Backend, key: Key, request: Request, proposal: Proposal, empty: Collection
) -> Collection:
    """Fill a collection under its own bound, for which the user vouches."""
    collection = _fill(be, key, request, proposal, empty)
    tally = collection.tally
    respected = checks.respected(be, tally.violations, tally.log_bound, collection.batch)
    return _conclude(be, request, collection, respected)


def with_learned_bound(
    be: Backend, key: Key, request: Request, mixture: Mixture, empty: Collection, margin: Array
) -> Collection:
    """Learn the bound from the pilot, draw, and learn it again from any batch that violates it."""
    xp = be.xp

    def learn_and_fill(key: Key, _: Array, attempt: _Attempt) -> _Attempt:
        climb_key, fill_key = be.split(key)
        tally, store, batch, valid = attempt.collection
        peaks = highest_ratios(be, climb_key, request.target, mixture, batch)
        log_bound, mass_outside = _assess(be, mixture, peaks, batch, margin)
        valid = valid & checks.covered(be, mass_outside, _MOST_MASS_OUTSIDE, None)
        tally, store = accept.raise_bound(be, tally, store, log_bound)
        collection = _fill(be, fill_key, request, mixture, Collection(tally, store, batch, valid))
        return _Attempt(collection, peaks.points[xp.argmax(peaks.heights)])

    def needs_bound(attempt: _Attempt) -> Array:
        tally = attempt.collection.tally
        return attempt.collection.valid & (tally.violated | (tally.log_bound == -xp.inf))

    first = _Attempt(empty, empty.batch.points[0])
    collection, peak = run_rounds(be, key, learn_and_fill, first, 1 + _MAX_REPAIRS, needs_bound)

    # A whole batch, for which the density is compiled already.
    at_peak = trials.log_proposal(be, mixture, xp.tile(peak, (BATCH, 1)))[0]
    settled = _settled(be, collection.tally, request.num_samples, at_peak, collection.batch)
    log_bound = collection.tally.log_bound
    settled = checks.require(be, settled, lambda: checks.unsettled(be, log_bound, peak))
    return _conclude(be, request, collection, settled)


@compiled
def _assess(
    be: Backend, mixture: Mixture, peaks: Peaks, batch: Trials, margin: Array
) -> tuple[Array, Array]:
    """The log bound to use, and the target's mass outside the support of the user's proposal."""
    xp = be.xp
    highest = xp.max(xp.concat([peaks.heights, batch.log_ratio(be)]))
    mass_outside = xp.zeros_like(highest)
    if isinstance(mixture, defensive.DefensiveMixture):
        highest = defensive.bound_for_both(be, mixture, highest, peaks, batch)
        no_bound = xp.full_like(highest, xp.inf)
        mass_outside = defensive.uncovered_mass(be, mixture.given, batch, no_bound)
    # Finite even if the target has not been seen yet, so that seeing it is a violation.
    highest = xp.where(highest > -xp.inf, highest, xp.finfo(highest.dtype).min / 2)
    return highest + _SLACK + margin, mass_outside


@compiled
def _settled(be: Backend, tally: Tally, wanted: int, at_peak: Array, batch: Trials) -> Array:
    """False if the bound kept rising, or stopped the run from a peak far out in the tails."""
    xp = be.xp
    far_out = xp.sum(batch.log_proposal < at_peak) < BATCH // 100
    stopped = tally.found_support & (tally.accepted < wanted) & far_out
    return ~tally.violated & ~stopped & (tally.log_bound < xp.inf)


def _fill(
    be: Backend, key: Key, request: Request, proposal: Proposal, collection: Collection
) -> Collection:
    """Propose batches until the store is full, the bound is violated, or there is no hope."""

    def unfinished(collection: Collection) -> Array:
        limits = request.num_samples, request.max_proposals
        return _worth_another_batch(be, collection.tally, collection.valid, *limits)

    def step(key: Key, _: Array, collection: Collection) -> Collection:
        propose_key, accept_key = be.split(key)
        batch = trials.propose(be, propose_key, request.target, proposal)
        tally, store = accept.accept(be, accept_key, collection.tally, collection.store, batch)
        if be.is_concrete(tally.accepted):
            request.bar.update(int(tally.accepted) - request.bar.n)
        return Collection(tally, store, batch, collection.valid & checks.defined(be, batch))

    most_batches = math.ceil(request.max_proposals / BATCH)
    return run_rounds(be, key, step, collection, most_batches, unfinished)


@compiled
def _worth_another_batch(
    be: Backend, tally: Tally, valid: Array, wanted: int, budget: int
) -> Array:
    # `total` is the expected number of acceptances. The 7 allows for bad luck while it is small.
    on_course = (tally.total + 7) * budget >= be.asarray(tally.proposed, tally.total) * wanted
    may_have_support = tally.found_support | (tally.proposed < _PATIENCE)
    hopeful = on_course & may_have_support & (tally.proposed < budget)
    return valid & hopeful & ~tally.violated & (tally.accepted < wanted)


def _conclude(be: Backend, request: Request, collection: Collection, valid: Array) -> Collection:
    """`collection`, after the checks that end every run."""
    tally = collection.tally

    def too_slow() -> str:
        rate = float(tally.total) / int(tally.proposed)
        return checks.too_slow(rate, request.num_samples, request.max_proposals)

    valid = (
        valid
        & checks.require(be, tally.found_support, lambda: checks.missed(int(tally.proposed)))
        & checks.precise(be, be.xp.where(tally.total > 0, tally.log_bound, 0.0))
        & checks.require(be, tally.accepted >= request.num_samples, too_slow)
    )
    return collection._replace(valid=collection.valid & valid)


def check_resolution(be: Backend, target: Target, collection: Collection) -> Collection:
    """`collection`, after a check that the dtype has enough values under the target."""
    draws = collection.store.points
    resolved = _changes_gently(be, trials.log_target(be, target, _neighbours(be, draws)), draws[0])
    resolved = checks.require(be, resolved, lambda: checks.too_narrow(draws.dtype))
    return collection._replace(valid=collection.valid & resolved)


@compiled
def _neighbours(be: Backend, draws: Array) -> Array:
    """A batch whose first half is draws, and whose second half is the floats next to them."""
    points = draws[arange(be, BATCH // 2, draws) % len(draws)]
    return be.xp.concat([points, points * (1 + be.xp.finfo(draws.dtype).eps)])


@compiled
def _changes_gently(be: Backend, log_target: Array, point: Array) -> Array:
    """Whether the target is nearly the same at most of the draws as at their `_neighbours`."""
    xp = be.xp
    at_draws, beside_them = log_target.reshape((2, -1))
    change = xp.abs(at_draws - beside_them)
    # The edge of a support is no sign of a narrow target.
    steep = xp.isfinite(change) & (change > _COARSEST_STEP * math.sqrt(len(point)))
    return xp.sum(steep) < len(steep) // 2
