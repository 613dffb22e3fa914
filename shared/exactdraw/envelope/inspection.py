"""The checks that a surveyed target must pass before it is drawn from or integrated."""

import math
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import concavity, overflow
from exactdraw.envelope import extent as extents
from exactdraw.envelope.extent import Extent
from exactdraw.envelope.faults import Fault, flag
from exactdraw.envelope.search import Survey
from exactdraw.envelope.tangent import Tangent, tangent_or_wall
from exactdraw.envelope.target import Target, horizon
from exactdraw.loops import iterate

_LARGE_BATCH = 1024
_SAMPLED_LANES = 64
_LANES_PER_PASS = 128
# Distances beyond each flank, in spans. Each is 4.3 times as far from the mode as the point
# before, which is near enough for their tangents to betray a like mode between them.
_SCREENING_DISTANCES = np.array([1.7, 8.7])


class Report(NamedTuple):
    """What the full inspection found in each lane."""

    fault: Array
    """Those of the survey, and the new ones."""
    num_probes: Array | int
    """The evaluations that it made in each lane."""


def inspect(be: Backend, target: Target, survey: Survey, extent: Extent | None = None) -> Report:
    """Search each lane for a second mode, a heavy tail, and an overflow that passes for an edge.

    Unless the `extent` is given, it is found only if the support seems to end early.
    """
    xp = be.xp
    tails_rise, ends_early = concavity.probe_tails(be, target, survey)

    def probe_edges() -> tuple[Array, Array | int]:
        edges, num_evals = extents.find(be, target, survey) if extent is None else (extent, 0)
        log_mass = survey.centre.value + xp.log(survey.span)
        broken = overflow.cuts_off_mass(be, target, edges.alive, edges.past, log_mass, survey.span)
        return xp.any(broken & edges.at_edge, axis=0), num_evals + overflow.PROBES

    overflows, edge_probes = be.cond(xp.any(ends_early), probe_edges, lambda: (ends_early, 0))
    fault = flag(be, survey.fault, overflows, Fault.OVERFLOW)
    not_concave = _flanks_bend(be, survey) | tails_rise
    # A target that is not concave is the likelier reason why the climb did not settle.
    fault = xp.where(not_concave & (fault == int(Fault.UNSETTLED)), 0, fault)
    fault = flag(be, fault, not_concave, Fault.NOT_CONCAVE)
    return Report(fault, edge_probes + concavity.TAIL_PROBES)


class _Audit(NamedTuple):
    fault: Array
    due: Array
    inspected: Array


def audit(be: Backend, key: Key, target: Target, survey: Survey) -> Array:
    """The faults of a batch of any size, at a few evaluations for each lane of a large one.

    Every lane of a large batch is screened. `inspect` then takes the suspect lanes and a random
    sample of the others, and all the rest as soon as one of those fails.
    """
    xp = be.xp
    lanes = target.low.shape[0]
    if lanes <= _LARGE_BATCH:
        return inspect(be, target, survey).fault

    def inspect_some(state: _Audit) -> _Audit:
        chosen = be.positions(state.due, _LANES_PER_PASS)
        part = survey.take(be, chosen)
        fault = inspect(be, target.map(lambda array: be.take(array, chosen)), part).fault
        inspected = be.scatter(state.inspected, chosen, xp.ones_like(chosen, dtype=xp.bool))
        due = (state.due | xp.any(fault != part.fault)) & ~inspected
        return _Audit(be.scatter(state.fault, chosen, fault), due, inspected)

    sampled = be.uniform(key, (lanes,), survey.span) < _SAMPLED_LANES / lanes
    due = sampled | _is_suspect(be, target, survey)
    state = _Audit(survey.fault + 0, due, xp.zeros_like(due))
    most_passes = lanes // _LANES_PER_PASS + 2
    return iterate(be, lambda state: xp.any(state.due), inspect_some, state, most_passes).fault


def _flanks_bend(be: Backend, survey: Survey) -> Array:
    tangents = survey.tangents(be)
    return concavity.tangents_bend(be, tangents, survey.centre.value, survey.span, survey.slack)


def _is_suspect(be: Backend, target: Target, survey: Survey) -> Array:
    """Whether two far tangents on each side show a slackening fall, or a doubtful edge.

    That is no verdict: a clamp inside a log density slackens the fall too, and does no harm.
    """
    xp = be.xp
    top = survey.centre.value
    x, past_limit = concavity.beyond_flanks(be, target, survey, _SCREENING_DISTANCES)
    value, slope = target.log_density.differentiate(x, *target.params)
    far = tangent_or_wall(be, x, value, slope, survey.centre.x)
    near = Tangent(xp.concat([survey.flanks.parts[:, None], far.parts[:, :-1]], axis=1))
    in_support = far.value > -math.inf
    slackens = concavity.clash(be, near, far, top, survey.slack) | (past_limit & in_support)

    def may_overflow() -> Array:
        ends_early = ~in_support & (near.value > top + math.log(overflow.TOLERATED_LOSS))
        # An overflow spoils the slope too, unless it is that of a power of a huge x.
        return ends_early & (~xp.isfinite(slope) | (xp.abs(x) > horizon(be, x) ** 0.125))

    doubtful_edge = be.cond(xp.all(in_support), lambda: ~in_support, may_overflow)
    suspect = xp.any(slackens | doubtful_edge, axis=(0, 1))
    return (suspect | _flanks_bend(be, survey)) & (survey.fault == 0)
