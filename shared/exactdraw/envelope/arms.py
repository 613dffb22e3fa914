"""Adaptive rejection Metropolis sampling (Gilks, Best and Tan 1995) of any smooth target.

The hull adapts first, where it is too high and, as in IA2RMS (Martino, Read and Luengo 2015),
where it is too low. It is then frozen, so the chain that follows leaves the target invariant.
"""

import math
from typing import NamedTuple

from exactdraw.arrays import arange
from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import hull as hulls
from exactdraw.envelope import mesh as meshes
from exactdraw.envelope.faults import Fault, flag, or_nan
from exactdraw.envelope.lanes import Proposals, keep_inside, until_accepted
from exactdraw.envelope.mesh import Mesh
from exactdraw.envelope.search import GOLDEN_SHIFT
from exactdraw.envelope.target import Target, evaluate, interior
from exactdraw.loops import iterate

_MAX_PILOTS = 9
_TOLERATED_EXCESS = 0.2


class Chain(NamedTuple):
    """The result of `arms`."""

    samples: Array
    num_evals: Array
    """Evaluations of the log density, adaptation included."""
    accept_rate: Array
    """The share of Metropolis steps that moved. Near 1, the draws are nearly independent."""


def draw(be: Backend, target: Target, key: Key, *, count: int) -> tuple[Chain, Array]:
    """A chain of `count` steps on a target whose arrays are scalars, and its fault."""
    xp = be.xp
    pilot_key, first_key, retry_key, step_key = be.split(key, 4)
    mesh = _adapt(be, pilot_key, target, pilot_size=min(max(count // 8, 512), 16_384))
    hull = meshes.hull(be, mesh)
    fault, num_probes = meshes.fault(be, target, mesh)

    def attempt(key: Key, size: int) -> Proposals:
        u = be.uniform(key, (3, size), target.low)
        x, excess = _propose(be, target, mesh, hull, u[0], u[1])
        excess = xp.where(xp.log(u[2]) < excess, excess, math.nan)
        return Proposals(x, xp.where(fault == 0, excess, 0.0))

    def retry(key: Key, slots: Array) -> Proposals:
        x, excess = attempt(key, slots.shape[0])
        return Proposals(x[None], excess[None])

    # The chain starts at one more proposal.
    proposals, num_retries = until_accepted(be, retry_key, retry, attempt(first_key, count + 1))
    fault = flag(be, fault, xp.any(xp.isnan(proposals.excess)), Fault.UNSETTLED)
    steps = _metropolis(be, step_key, log_weight=xp.clip(proposals.excess, min=0.0))
    chain = Chain(
        samples=or_nan(be, be.take(proposals.x, steps.held[1:]), fault),
        num_evals=mesh.num_evals + num_probes + count + 1 + num_retries,
        accept_rate=or_nan(be, xp.mean(xp.astype(steps.moves[1:], proposals.x.dtype)), fault),
    )
    return chain, fault


def _propose(
    be: Backend, target: Target, mesh: Mesh, hull: hulls.Hull, pick: Array, place: Array
) -> tuple[Array, Array]:
    """Points drawn from the hull with these uniforms, and the target's height above it at them."""
    x, height, _ = hulls.propose_many(be, hull, pick, place)
    x = keep_inside(be, x, *interior(be, target))
    return x, evaluate(be, target, x) - mesh.top(be) - height


class _Adaptation(NamedTuple):
    pilots: Array | int
    key: Key
    mesh: Mesh
    log_mass: Array
    found_more: Array


def _adapt(be: Backend, key: Key, target: Target, pilot_size: int) -> Mesh:
    """Refine the mesh and test it on pilot proposals, in turn, until that finds nothing new."""
    xp = be.xp
    groups = meshes.POINTS_PER_ROUND
    pilot_size -= pilot_size % groups

    def step(state: _Adaptation) -> _Adaptation:
        key, pilot_key = be.split(state.key)
        mesh = meshes.refine(be, target, state.mesh)
        hull = meshes.hull(be, mesh)
        u = be.uniform(pilot_key, (2, pilot_size), target.low)
        x, excess = _propose(be, target, mesh, hull, u[0], u[1])
        mesh = mesh._replace(num_evals=mesh.num_evals + pilot_size)

        log_mass = be.logsumexp(hull.log_mass) + mesh.top(be)
        found_more = (xp.max(excess) > _TOLERATED_EXCESS) | (log_mass > state.log_mass + 0.01)
        # The last round adds nothing, so that the mesh always ends refined.
        found_more &= state.pilots + 1 < _MAX_PILOTS

        # The worst of each group: no sort, and points from every place where the hull is low.
        worst = xp.argmax(xp.reshape(excess, (groups, -1)), axis=1, keepdims=True)
        x = xp.take_along_axis(xp.reshape(x, (groups, -1)), worst, axis=1)[:, 0]
        x = xp.concat([x, meshes.comb(be, target, mesh, state.pilots * GOLDEN_SHIFT % 1)])
        mesh = meshes.add(be, target, mesh, x, xp.broadcast_to(found_more, x.shape))
        return _Adaptation(state.pilots + 1, key, mesh, log_mass, found_more)

    no_mass = xp.full_like(target.low, -math.inf)
    state = _Adaptation(0, key, meshes.start(be, target), no_mass, found_more=no_mass < 0)
    return iterate(be, lambda state: state.found_more, step, state, _MAX_PILOTS).mesh


class _Steps(NamedTuple):
    moves: Array
    """Whether the chain moves to each proposal."""
    held: Array
    """The proposal at which the chain stands after each step."""
    changed: Array


def _metropolis(be: Backend, key: Key, log_weight: Array) -> _Steps:
    """The steps of an independence chain through proposals with these log weights.

    Each decision depends on the last move before it. All are taken at once and then corrected
    until none changes. The first wrong one is right after each pass, so this ends, in practice
    within a few passes, with the decisions that a loop over the steps would have taken.
    """
    xp = be.xp
    size = log_weight.shape[0]
    threshold = log_weight - xp.log(be.uniform(key, (size,), log_weight))
    index = xp.astype(arange(be, size, log_weight), xp.int32)

    def correct(old: _Steps) -> _Steps:
        moves = xp.concat([old.moves[:1], threshold[1:] > be.take(log_weight, old.held[:-1])])
        rank = xp.cumulative_sum(xp.astype(moves, xp.int32), dtype=xp.int32) - 1
        visited = be.scatter(xp.zeros_like(index), xp.where(moves, rank, size), index)
        return _Steps(moves, be.take(visited, rank), xp.any(moves != old.moves))

    always = xp.ones_like(log_weight, dtype=xp.bool)
    return iterate(be, lambda steps: steps.changed, correct, _Steps(always, index, always[0]), size)
