"""`rejection`, for either host.

With target p, proposal q and bound M, a proposal x is accepted with probability p(x) / (M q(x))
(von Neumann 1951). The accepted points are exact draws if p <= M q everywhere.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from exactdraw.arrays import nan_unless
from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import accept, checks, defensive, run
from exactdraw.rejection.defensive import HostProposal
from exactdraw.rejection.rounds import compiled, progress_bar
from exactdraw.rejection.run import Collection, Request
from exactdraw.rejection.trials import Mixture, Target, Trials, propose, stage_target

_LEAST_BUDGET = 2 * 10**7
_BUDGET_PER_DRAW = 5000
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

    log_bound: Array | float | None
    margin: float
    max_proposals: int | None
    progress_bar: bool


def rejection(
    be: Backend,
    key: Key,
    log_density: Callable[[Array], Array],
    distribution: Any,
    num_samples: int,
    options: Options,
    heavy_tailed: Any,
) -> Draws:
    """Draws from `log_density`, proposed by a host's `distribution`.

    The adapters describe the arguments. `heavy_tailed` is the host's distribution class that wraps
    a `Mixture`.
    """
    dim = checks.proposal_shape(distribution)
    num_samples = checks.count("num_samples", num_samples, checks.MAX_NUMBERS // dim)
    budget = _budget(num_samples, options.max_proposals)
    stage_key, run_key = be.split(key)

    if isinstance(distribution, heavy_tailed):
        proposal = distribution.mixture
        point = proposal.centre()
    else:
        point = be.stop_gradient(be.sample(distribution, stage_key, ()))
        proposal = defensive.stage_proposal(be, stage_key, distribution, point)
    target = stage_target(be, log_density, point)
    discrete = distribution.support.is_discrete

    with progress_bar("rejection", num_samples, options.progress_bar) as bar:
        request = Request(target, num_samples, budget, bar)
        if options.log_bound is None:
            checks.dimension("proposal", dim)
            checks.continuous(discrete)
            margin = be.asarray(options.margin, be.as_float(point))
            collection, mixture = _learn_bound_and_draw(be, run_key, request, proposal, margin)
            distribution = distribution if mixture is proposal else heavy_tailed(mixture)
        else:
            log_bound = be.stop_gradient(be.asarray(options.log_bound, be.as_float(point)))
            collection = _probe_bound_and_draw(be, run_key, request, proposal, log_bound, discrete)

    if not discrete:
        collection = run.check_resolution(be, target, collection)
    samples, log_bound, log_evidence, log_evidence_error = _results(be, collection)
    return Draws(
        samples=samples,
        num_proposals=collection.tally.used,
        log_bound=log_bound,
        num_violations=collection.tally.violations,
        log_evidence=log_evidence,
        log_evidence_error=log_evidence_error,
        proposal=distribution,
        last_batch=collection.batch,
        log_density=target,
    )


def _budget(num_samples: int, max_proposals: int | None) -> int:
    if max_proposals is None:
        return min(max(_LEAST_BUDGET, _BUDGET_PER_DRAW * num_samples), checks.MAX_PROPOSALS)
    return checks.count("max_proposals", max_proposals, checks.MAX_PROPOSALS)


def _learn_bound_and_draw(
    be: Backend, key: Key, request: Request, proposal: HostProposal | Mixture, margin: Array
) -> tuple[Collection, Mixture]:
    """The draws, and the mixture with heavy tails that proposed them."""
    frame_key, pilot_key, run_key = be.split(key, 3)
    valid = checks.number(be, "margin", margin, least=0)
    if isinstance(proposal, HostProposal):
        exploring, has_volume = defensive.pilot_mixture(be, frame_key, proposal)
        valid = valid & checks.has_volume(be, has_volume)
        pilot = propose(be, pilot_key, request.target, exploring)
        proposal = defensive.with_best_share(be, exploring, pilot)
    else:
        pilot = propose(be, pilot_key, request.target, proposal)
    valid = valid & checks.defined(be, pilot)
    empty = run.start(be, request, be.xp.full_like(margin, -be.xp.inf), pilot, valid)
    return run.with_learned_bound(be, run_key, request, proposal, empty, margin), proposal


def _probe_bound_and_draw(
    be: Backend,
    key: Key,
    request: Request,
    proposal: HostProposal | Mixture,
    log_bound: Array,
    discrete: bool,
) -> Collection:
    """The draws, after a check that `log_bound` also holds where the proposal never goes."""
    frame_key, pilot_key, run_key = be.split(key, 3)
    valid = checks.number(be, "log_bound", log_bound)
    if isinstance(proposal, HostProposal) and not discrete:
        exploring, has_volume = defensive.pilot_mixture(be, frame_key, proposal)
        pilot = propose(be, pilot_key, request.target, exploring)
        uncovered = defensive.uncovered_mass(be, proposal, pilot, log_bound)
        uncovered = be.xp.where(has_volume, uncovered, 0)
        tolerated = 1 / max(request.num_samples, _LEAST_RESOLUTION)
        valid = valid & checks.covered(be, uncovered, tolerated, log_bound)
    else:
        pilot = propose(be, pilot_key, request.target, proposal)
    empty = run.start(be, request, log_bound, pilot, valid)
    return run.with_given_bound(be, run_key, request, proposal, empty)


@compiled
def _results(be: Backend, collection: Collection) -> tuple[Array, ...]:
    """Samples, bound, evidence and its error, which are NaN (or -1) if a check has failed."""
    tally = collection.tally
    results = (collection.store.points, tally.log_bound, *accept.evidence(be, tally))
    return tuple(nan_unless(be, collection.valid, result) for result in results)
