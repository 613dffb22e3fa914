"""Adaptive rejection sampling of one concave target (Gilks and Wild 1992), in batches."""

import math
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import boxes as boxing
from exactdraw.envelope import hull as hulls
from exactdraw.envelope import tangents as sets
from exactdraw.envelope.faults import Fault, flag, or_nan
from exactdraw.envelope.search import survey
from exactdraw.envelope.tangents import TangentSet
from exactdraw.envelope.target import Target, evaluate, flatten, interior, tangent
from exactdraw.loops import draw_in_chunks

BULK = 30_000
"""From this many draws on, boxes repay the cost of building them."""
_MAX_BATCHES = 2000
_MAX_TANGENTS = 512


class Run(NamedTuple):
    samples: Array
    num_evals: Array
    num_proposals: Array
    tangents: TangentSet


class _Progress(NamedTuple):
    key: Key
    batches: Any
    filled: Array
    run: Run


def capacity(num_samples: int, held: int = 0) -> int:
    """Room for `held` tangents and for those that `num_samples` draws add, as a power of two."""
    return min(2 ** math.ceil(math.log2(held + 8 + 4 * num_samples ** (1 / 3))), _MAX_TANGENTS)


def draw(
    be: Backend, target: Target, key: Key, count: int, earlier: TangentSet | None = None
) -> Run:
    """`count` independent draws from a target whose arrays are scalars."""
    xp, bulk = be.xp, count >= BULK
    tangents, evals = _start(be, target, count) if earlier is None else _resume(be, target, earlier)
    # Up to `planned`, tangents placed by design serve better than those that rejections add.
    planned = min(round(0.95 * count ** (1 / 3)), _MAX_TANGENTS // 4)
    tangents, more_evals = _refine(be, target, tangents, planned)
    zero = xp.zeros_like(tangents.count)
    key, box_key = be.split(key)
    if bulk:
        boxes = boxing.build(be, tangents)
        slots = xp.broadcast_to(target.low, (count,))
        samples = draw_in_chunks(
            be,
            box_key,
            lambda key, chunk: boxing.draw(be, boxes, key, len(chunk)),
            [slots],
            be.chunks.draws,
        )
        size = count // 64
    else:
        samples = xp.zeros_like(xp.broadcast_to(target.low, (count,)))
        size = count + count // 50 + 2 * (count > 1)
    # About 5 / planned^2 of all proposals fall between the squeeze and the hull.
    at_once = count * 16 // planned**2 if bulk else planned // 6 + 1

    def batch(state: _Progress) -> _Progress:
        key, subkey = be.split(state.key)
        run, u = state.run, be.uniform(subkey, (3 + bulk, size), target.low)
        if bulk:
            x, level, skipped = boxing.propose(be, boxes, u)
        else:
            x, height, _ = hulls.propose_many(be, sets.hull(be, run.tangents), u[0], u[1])
            level, skipped = height + xp.log(u[2]), zero
        x = xp.clip(x, *interior(be, target))
        accepted, tangents, evals = _judge(be, target, run.tangents, x, level, at_once)
        # A rejected proposal takes no slot, and `skipped` slots before each keep their box draws.
        taken = xp.astype(accepted, zero.dtype)
        filled = state.filled + xp.cumulative_sum(skipped + taken, dtype=zero.dtype)
        rejections = xp.sum(~accepted & (filled < count), dtype=zero.dtype)
        samples = be.scatter(run.samples, xp.where(accepted, filled - 1, count), x)
        run = Run(samples, run.num_evals + evals, run.num_proposals + rejections, tangents)
        return _Progress(key, state.batches + 1, filled[-1], run)

    def unfinished(state: _Progress) -> Array:
        sound = state.run.tangents.fault == 0
        return sound & (state.filled < count) & (state.batches < _MAX_BATCHES)

    run = Run(samples, zero + evals + more_evals, zero + count, tangents)
    if count == 0:
        return run
    *_, filled, run = be.while_loop(unfinished, batch, _Progress(key, 0, zero, run))
    fault = flag(be, run.tangents.fault, filled < count, Fault.UNSETTLED)
    samples = be.cond(fault == 0, lambda: run.samples, lambda: or_nan(be, run.samples, fault))
    return run._replace(samples=samples, tangents=run.tangents._replace(fault=fault))


def _start(be: Backend, target: Target, count: int) -> tuple[TangentSet, Any]:
    found = survey(be, flatten(be, target), thrifty=count < BULK)
    return sets.from_survey(be, found, capacity(count)), found.num_evals


def _resume(be: Backend, target: Target, earlier: TangentSet) -> tuple[TangentSet, Any]:
    """Check that the tangents still touch the target: squeezed draws are never compared with it."""
    xp, points = be.xp, earlier.points
    index = xp.stack([earlier.count * 0, earlier.count // 2, earlier.count - 1])
    x, value, _ = be.take(points.parts, index)
    rounding = 64 * float(xp.finfo(x.dtype).eps) * (1 + xp.abs(value)) + earlier.slack / 16
    same = xp.all(xp.abs(evaluate(be, target, x) - value) <= rounding)
    return earlier._replace(fault=flag(be, earlier.fault, ~same, Fault.OTHER_ENVELOPE)), 3


def _refine(
    be: Backend, target: Target, tangents: TangentSet, planned: int
) -> tuple[TangentSet, Any]:
    """Add `planned` tangents, and more if the gap is still far wider than a normal's would be."""
    if planned < 4:
        return tangents, 0
    grid = np.arange(1, planned + 1) / (planned + 1)
    if planned > 30:
        # Where the density is high at a bound, the gap is all that lies beyond the outer point.
        grid[[0, -1]] = 1e-4, 1 - 1e-4

    def step(state: tuple[Any, TangentSet]) -> tuple[Any, TangentSet]:
        rounds, tangents = state
        # Points spread like the square root of the density leave about the least gap.
        fractions = be.asarray(grid, tangents.span)
        fractions = fractions + (rounds * 0.618 % 1) * fractions * (1 - fractions) * (4 / planned)
        x, _ = hulls.quantiles(be, sets.hull(be, tangents, 0.4), fractions)
        x = be.xp.clip(x, *interior(be, target))
        return rounds + 1, sets.add(be, tangents, tangent(be, target, x, tangents.centre.x))

    def unfinished(state: tuple[Any, TangentSet]) -> Array:
        rounds, tangents = state
        return (rounds < 3) & (tangents.fault == 0) & (sets.gap(be, tangents) > 12 / planned**2)

    rounds, tangents = be.while_loop(unfinished, step, (0, tangents))
    return tangents, rounds * planned


def _judge(
    be: Backend, target: Target, tangents: TangentSet, x: Array, level: Array, at_once: int
) -> tuple[Array, TangentSet, Any]:
    """Which points (x, level) lie under the target, the new tangents, and the evaluations.

    The target is evaluated at a few undecided points at a time, as their tangents decide others.
    """
    xp, top, size = be.xp, tangents.centre.value, x.shape[0]

    def decide(tangents: TangentSet, accepted: Array, ease: Array) -> tuple[Array, Array]:
        """`ease` is infinite once a point is decided, and until then is 0 at the target's guess."""
        squeeze, upper = (bound - top for bound in sets.sandwich(be, tangents, x))
        under = (ease < math.inf) & (level < squeeze)
        undecided = (ease < math.inf) & ~under & (level < upper)
        depth = xp.where(undecided, (upper - level) / (upper - squeeze), math.inf)
        return accepted | under, xp.abs(depth - 0.3)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        evals, tangents, accepted, ease = state
        # The points nearest the target come first, as no tangent but their own will decide them.
        chosen = be.positions(ease < math.inf, min(32 * at_once if at_once < 16 else at_once, size))
        order = xp.argsort(xp.where(chosen < size, be.take(ease, chosen), math.inf))
        chosen = be.take(chosen, order[:at_once])
        new = tangent(be, target, be.take(x, chosen), tangents.centre.x)
        accepted = be.scatter(accepted, chosen, be.take(level, chosen) <= new.value - top)
        ease = be.scatter(ease, chosen, xp.full_like(new.x, math.inf))
        tangents = sets.add(be, tangents, new, chosen < size)
        accepted, ease = be.cond(
            xp.any(ease < math.inf),
            lambda: decide(tangents, accepted, ease),
            lambda: (accepted, ease),
        )
        return evals + chosen.shape[0], tangents, accepted, ease

    evals, tangents, accepted, _ = be.while_loop(
        lambda state: xp.any(state[-1] < math.inf) & (state[1].fault == 0),
        step,
        (0, tangents, *decide(tangents, xp.zeros_like(x, dtype=xp.bool), xp.zeros_like(x))),
    )
    return accepted, tangents, evals
