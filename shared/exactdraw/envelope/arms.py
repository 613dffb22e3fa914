"""Adaptive rejection Metropolis sampling (Gilks, Best and Tan 1995) of any smooth target.

The hull adapts first, where it is too high and, as in IA2RMS (Martino, Read and Luengo 2015),
where it is too low. It is then frozen, so the chain that follows leaves the target invariant.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import hull as hulls
from exactdraw.envelope import mesh as meshes
from exactdraw.envelope.faults import Fault, flag, or_nan
from exactdraw.envelope.lanes import until_accepted
from exactdraw.envelope.mesh import Mesh
from exactdraw.envelope.target import Target, evaluate, interior

_MAX_PILOTS = 8
_TOLERATED_EXCESS = 0.2


class Chain(NamedTuple):
    """The result of `arms`."""

    samples: Array
    num_evals: Array
    """Evaluations of the log density, adaptation included."""
    accept_rate: Array
    """The share of Metropolis steps that moved. Near 1, the draws are nearly independent."""


def draw(be: Backend, target: Target, key: Key, count: int) -> tuple[Chain, Array]:
    """A chain of `count` steps on a target whose arrays are scalars, and its fault."""
    xp, (pilot_key, first_key, retry_key, step_key) = be.xp, be.split(key, 4)
    mesh = _adapt(be, pilot_key, target, min(max(count // 8, 512), 16_384))
    hull, fault = meshes.hull(be, mesh), meshes.fault(be, target, mesh)

    def attempt(key: Key, size: int) -> tuple[Array, Array]:
        x, excess, u = _propose(be, key, target, mesh, hull, size)
        return x, xp.where(fault == 0, xp.where(xp.log(u) < excess, excess, math.nan), 0.0)

    def retry(key: Key, slots: Array) -> tuple[Array, Array]:
        x, excess = attempt(key, slots.shape[0])
        return x[None], excess[None]

    x, excess, retries = until_accepted(be, retry_key, retry, *attempt(first_key, count + 1))
    fault = flag(be, fault, xp.any(xp.isnan(excess)), Fault.UNSETTLED)
    moved, state = _metropolis(be, step_key, xp.clip(excess, min=0.0))
    rate = xp.mean(xp.astype(moved[1:], x.dtype))
    samples, evals = be.take(x, state[1:]), mesh.num_evals + count + 1 + retries
    return Chain(or_nan(be, samples, fault), evals, or_nan(be, rate, fault)), fault


def _propose(
    be: Backend, key: Key, target: Target, mesh: Mesh, hull: hulls.Hull, size: int
) -> tuple[Array, Array, Array]:
    """Proposals, the target's height above the hull at them, and a spare uniform for each."""
    u = be.uniform(key, (3, size), target.low)
    x, height, _ = hulls.propose_many(be, hull, u[0], u[1])
    low, high = interior(be, target)
    x = be.xp.where(x > low, be.xp.minimum(x, high), low)
    return x, evaluate(be, target, x) - be.xp.max(mesh.points.value) - height, u[2]


def _adapt(be: Backend, key: Key, target: Target, pilot_size: int) -> Mesh:
    """Refine the mesh and explore it, in turn, until that finds nothing new."""
    xp, groups = be.xp, (meshes.POINTS_PER_ROUND, -1)
    pilot_size -= pilot_size % meshes.POINTS_PER_ROUND

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        pilots, key, mesh, log_mass_before, _ = state
        key, subkey = be.split(key)
        mesh = meshes.refine(be, target, mesh)
        hull = meshes.hull(be, mesh)
        x, excess, _ = _propose(be, subkey, target, mesh, hull, pilot_size)
        # The worst of each group: no sort, and points from every place where the hull is low.
        x, excess = xp.reshape(x, groups), xp.reshape(excess, groups)
        worst = xp.take_along_axis(x, xp.argmax(excess, axis=1, keepdims=True), axis=1)[:, 0]
        log_mass = be.logsumexp(hull.log_mass) + xp.max(mesh.points.value)
        news = (xp.max(excess) > _TOLERATED_EXCESS) | (log_mass > log_mass_before + 0.01)
        news &= pilots < _MAX_PILOTS
        x = xp.concat([worst, meshes.comb(be, target, mesh, pilots * 0.618 % 1)])
        mesh = meshes.add(be, target, mesh, x, xp.broadcast_to(news, x.shape))
        return pilots + 1, key, mesh._replace(num_evals=mesh.num_evals + pilot_size), log_mass, news

    nothing = xp.full_like(target.low, -math.inf)
    first = 0, key, meshes.start(be, target), nothing, nothing < 0
    return be.while_loop(lambda state: state[-1], step, first)[2]


def _metropolis(be: Backend, key: Key, weight: Array) -> tuple[Array, Array]:
    """Whether an independence chain with these log weights moves at each step, and where it is.

    Each decision depends on the last move before it. All are taken at once and then corrected
    until none changes. The first wrong one is right after each pass, so this ends, in practice
    within a few passes, with the decisions that a loop over the steps would have taken.
    """
    xp, size = be.xp, weight.shape[0]
    threshold = weight - xp.log(be.uniform(key, (size,), weight))
    steps = be.asarray(np.arange(size, dtype=np.int32), weight, xp.int32)

    def states(moved: Array) -> Array:
        rank = xp.cumulative_sum(xp.astype(moved, xp.int32), dtype=xp.int32) - 1
        return be.take(be.scatter(xp.zeros_like(steps), xp.where(moved, rank, size), steps), rank)

    def correct(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        old, place, _ = state
        moved = xp.concat([old[:1], threshold[1:] > be.take(weight, place[:-1])])
        return moved, states(moved), xp.any(moved != old)

    always = xp.ones_like(weight, dtype=xp.bool)
    return be.while_loop(lambda state: state[-1], correct, (always, steps, always[0]))[:2]
