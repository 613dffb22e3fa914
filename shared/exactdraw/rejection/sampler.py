"""`rejection`, for either host."""

from collections.abc import Callable
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import accept, checks, defended, run
from exactdraw.rejection.loops import compiled, progress_bar
from exactdraw.rejection.trials import Law, Target, Trials, propose, stage_target

_LEAST_BUDGET, _BUDGET_PER_DRAW = 2 * 10**7, 5000
# A given bound may leave out the mass of one draw, counting a run as at least this many draws.
_LEAST_RESOLUTION = 1000


class Draws(NamedTuple):
    """The result of `rejection`."""

    samples: Array
    """The draws, of shape (num_samples, d)."""
    num_proposals: Array
    """Proposals made for these draws, after the bound was learned."""
    log_bound: Array
    """The bound on `log_density - proposal.log_prob` under which they were accepted."""
    num_violations: Array
    """Proposals that were above a learned bound. Each was repaired."""
    log_evidence: Array
    """An estimate of the log of the target's integral."""
    log_evidence_error: Array
    """The standard error of `log_evidence`."""
    proposal: Any
    """The distribution that was used, for which `log_bound` holds."""
    last_batch: Trials
    """The last proposed points and their log densities."""
    log_density: Target
    """The target, for each row of an array."""


class Options(NamedTuple):
    """The keyword arguments of `rejection`."""

    log_bound: Any
    margin: Any
    max_proposals: int | None
    progress_bar: bool


def rejection(
    backend: Backend,
    key: Key,
    log_density: Callable[[Array], Array],
    proposal: Any,
    num_samples: int,
    options: Options,
    heavy_tailed: type,
) -> Draws:
    """`heavy_tailed` is the host's distribution class that wraps a `Law` and holds it as `law`."""
    dim = checks.proposal_shape(proposal)
    num_samples = checks.count("num_samples", num_samples, checks.MAX_NUMBERS // dim)
    budget = _budget(num_samples, options.max_proposals)
    law_key, pilot_key, run_key = backend.split(key, 3)
    if isinstance(proposal, heavy_tailed):
        law = proposal.law  # type: ignore[attr-defined]
        point = law.point()
    else:
        point = backend.stop_gradient(backend.sample(proposal, law_key, ()))
        law = defended.stage_proposal(backend, law_key, proposal, point)
    target = stage_target(backend, log_density, point)
    like = backend.as_float(point)
    with progress_bar("rejection", num_samples, options.progress_bar) as bar:
        job = run.Job(backend, target, law, num_samples, budget, bar)
        if options.log_bound is None:
            checks.dimension("proposal", dim)
            margin = backend.asarray(options.margin, like)
            sound = checks.number(backend, "margin", margin, least=0)
            used, pilot, solid = _defend(backend, pilot_key, target, law, proposal)
            sound = sound & solid & checks.defined(backend, pilot)
            result = run.with_learned_bound(job._replace(law=used), run_key, margin, pilot, sound)
            proposal = proposal if used is law else heavy_tailed(used)
        else:
            log_bound = backend.stop_gradient(backend.asarray(options.log_bound, like))
            sound = checks.number(backend, "log_bound", log_bound)
            pilot, covered = _probe(job, pilot_key, proposal, log_bound)
            result = run.with_given_bound(job, run_key, log_bound, pilot, sound & covered)
    samples, log_bound, log_evidence, error = _report(backend, result)
    counts = result.tally
    return Draws(
        samples, counts.used, log_bound, counts.violations, log_evidence, error, proposal,
        result.batch, target,
    )  # fmt: skip


def _budget(num_samples: int, max_proposals: int | None) -> int:
    if max_proposals is None:
        return min(max(_LEAST_BUDGET, _BUDGET_PER_DRAW * num_samples), checks.MAX_PROPOSALS)
    return checks.count("max_proposals", max_proposals, checks.MAX_PROPOSALS)


def _defend(
    backend: Backend, key: Key, target: Target, law: Law, proposal: Any
) -> tuple[Law, Trials, Any]:
    """`law` with heavy tails, a pilot batch, and whether such tails make sense for it."""
    if not isinstance(law, defended.Given):
        return law, propose(backend, key, target, law), True
    checks.solid(backend, backend.asarray(not proposal.support.is_discrete))
    frame_key, pilot_key = backend.split(key)
    heavy, has_volume = defended.defend(backend, frame_key, law)
    solid = checks.solid(backend, has_volume)
    pilot = propose(backend, pilot_key, target, heavy)
    return defended.with_best_share(backend, heavy, pilot), pilot, solid


def _probe(job: run.Job, key: Key, proposal: Any, log_bound: Array) -> tuple[Trials, Any]:
    """A pilot batch, and that the bound also holds where the proposal itself never goes."""
    backend, law = job.backend, job.law
    if not isinstance(law, defended.Given) or proposal.support.is_discrete:
        return propose(backend, key, job.target, law), True
    frame_key, pilot_key = backend.split(key)
    heavy, has_volume = defended.defend(backend, frame_key, law)
    pilot = propose(backend, pilot_key, job.target, heavy)
    missed = defended.uncovered_mass(backend, law, pilot, log_bound)
    most = 1 / max(job.num_samples, _LEAST_RESOLUTION)
    return pilot, checks.covered(backend, backend.xp.where(has_volume, missed, 0), most, log_bound)


@compiled
def _report(backend: Backend, result: run.Run) -> tuple[Array, ...]:
    """Samples, bound, evidence and its error, which are NaN (or -1) if a check has failed."""
    xp, samples = backend.xp, result.store.points[:-1]
    numbers = (result.tally.log_bound, *accept.evidence(backend, result.tally))
    failed = xp.nan if xp.isdtype(samples.dtype, "real floating") else -1
    return (
        xp.where(result.sound, samples, failed),
        *(xp.where(result.sound, number, xp.nan) for number in numbers),
    )
