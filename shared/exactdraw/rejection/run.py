"""The loops of a run: fill the store under a bound, and repair a learned bound that fails."""

import functools
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import accept, checks, defended
from exactdraw.rejection.accept import Store, Tally
from exactdraw.rejection.bound import highest_points
from exactdraw.rejection.loops import compiled, run_while
from exactdraw.rejection.noise import BATCH
from exactdraw.rejection.trials import Law, Target, Trials, density, propose

_SLACK = 0.01
_MAX_REPAIRS = 20
_MOST_MASS_OUTSIDE = 0.1
# A target that was zero at this many proposals is given up.
_PATIENCE = 2**20


class Job(NamedTuple):
    """What stays fixed through a run."""

    backend: Backend
    target: Target
    law: Any
    num_samples: int
    max_proposals: int
    bar: tqdm


class Run(NamedTuple):
    """What changes through a run. `sound` is false once a check has failed under tracing."""

    tally: Tally
    store: Store
    batch: Trials
    sound: Array


def with_given_bound(job: Job, key: Key, log_bound: Array, pilot: Trials, sound: Array) -> Run:
    """Draw under a bound that the user vouches for."""
    run = _fill(job, key, _start(job, log_bound, pilot, sound))
    respected = checks.respected(job.backend, run.tally.violations, log_bound, run.batch)
    return _conclude(job, run, respected)


def with_learned_bound(job: Job, key: Key, margin: Array, pilot: Trials, sound: Array) -> Run:
    """Learn the bound from `pilot`, draw, and learn it again from any batch that violates it."""
    backend, xp, law = job.backend, job.backend.xp, job.law

    def unfinished(state: tuple[Run, Array, Array]) -> Array:
        run, _, attempts = state
        return run.sound & ((attempts == 0) | run.tally.violated) & (attempts <= _MAX_REPAIRS)

    def learn_and_fill(key: Key, state: tuple[Run, Array, Array]) -> tuple[Run, Array, Array]:
        (run, _, attempts), (climb_key, fill_key) = state, backend.split(key)
        peaks, log_ratios = highest_points(backend, climb_key, job.target, law, run.batch)
        log_bound, outside = _assess(backend, law, peaks, log_ratios, run.batch, margin)
        sound = run.sound & checks.covered(backend, outside, _MOST_MASS_OUTSIDE, None)
        tally, store = accept.raise_bound(backend, run.tally, run.store, log_bound)
        run = _fill(job, fill_key, Run(tally, store, run.batch, sound))
        return run, peaks[xp.argmax(log_ratios)], attempts + 1

    run = _start(job, margin - xp.inf, pilot, sound)
    state = (run, pilot.points[0], run.tally.violations)
    run, peak, _ = run_while(backend, unfinished, learn_and_fill, key, state)
    at_peak = density(backend, law, xp.tile(peak, (BATCH, 1)))[0]
    settled = _settled(backend, run.tally, job.num_samples, at_peak, run.batch)
    message = functools.partial(checks.unsettled, backend, run.tally.log_bound, peak)
    return _conclude(job, run, checks.require(backend, settled, message))


def _start(job: Job, log_bound: Array, pilot: Trials, sound: Array) -> Run:
    store = accept.empty_store(job.backend, pilot, size=job.num_samples)
    return Run(accept.empty_tally(job.backend, log_bound), store, pilot, sound)


@compiled
def _assess(
    backend: Backend,
    law: Law,
    peaks: Array,
    log_ratios: Array,
    leads: Trials,
    margin: Array,
) -> tuple[Array, Array]:
    """The bound to use, and the target's mass outside the support of the user's proposal."""
    xp = backend.xp
    top = xp.max(xp.concat([log_ratios, leads.log_ratio(backend)]))
    outside = xp.zeros_like(top)
    if isinstance(law, defended.Defended):
        top = defended.bound_for_both(backend, law, top, peaks, log_ratios, leads)
        outside = defended.uncovered_mass(backend, law.given, leads, xp.zeros_like(top) + xp.inf)
    # Finite even if the target has not been seen yet, so that seeing it is a violation.
    top = xp.where(top > -xp.inf, top, xp.finfo(top.dtype).min / 2)
    return top + _SLACK + margin, outside


@compiled
def _settled(backend: Backend, tally: Tally, wanted: int, at_peak: Array, batch: Trials) -> Array:
    """False if the bound kept rising, or stopped the run from a peak far out in the tails."""
    xp = backend.xp
    far_out = xp.sum(batch.log_proposal < at_peak) < BATCH // 100
    stopped = tally.found & (tally.accepted < wanted) & far_out
    return ~tally.violated & ~stopped & (tally.log_bound < xp.inf)


def _fill(job: Job, key: Key, run: Run) -> Run:
    """Propose batches until the store is full, the bound is violated, or there is no hope."""
    backend = job.backend

    def unfinished(run: Run) -> Array:
        return _worth_another(backend, run.tally, run.sound, job.num_samples, job.max_proposals)

    def step(key: Key, run: Run) -> Run:
        propose_key, accept_key = backend.split(key)
        batch = propose(backend, propose_key, job.target, job.law)
        tally, store = accept.accept(backend, accept_key, run.tally, run.store, batch)
        if backend.is_concrete(tally.accepted):
            job.bar.update(int(tally.accepted) - job.bar.n)
        return Run(tally, store, batch, run.sound & checks.defined(backend, batch))

    return run_while(backend, unfinished, step, key, run)


@compiled
def _worth_another(backend: Backend, tally: Tally, sound: Array, wanted: int, budget: int) -> Array:
    # `total` is the expected number of acceptances. The 7 allows for bad luck while it is small.
    hopeful = (tally.total + 7) * budget >= backend.asarray(tally.proposed, tally.total) * wanted
    hopeful = hopeful & (tally.found | (tally.proposed < _PATIENCE)) & (tally.proposed < budget)
    return sound & hopeful & ~tally.violated & (tally.accepted < wanted)


def _conclude(job: Job, run: Run, sound: Array) -> Run:
    backend, tally = job.backend, run.tally
    sound = sound & checks.require(backend, tally.found, lambda: checks.missed(int(tally.proposed)))
    sound = sound & checks.resolved(
        backend, backend.xp.where(tally.total > 0, tally.log_bound, 0.0)
    )
    full = checks.require(
        backend,
        tally.accepted >= job.num_samples,
        lambda: checks.too_slow(
            float(tally.total) / int(tally.proposed), job.num_samples, job.max_proposals
        ),
    )
    return run._replace(sound=run.sound & sound & full)
