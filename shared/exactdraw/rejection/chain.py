"""Rejection as a Markov step, which is right for any proposal and any bound."""

import math
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import fitting, frames, search
from exactdraw.rejection.frames import Frames
from exactdraw.rejection.learned import OUTER, Learned, broadened
from exactdraw.rejection.trials import Target, log_ratio, propose

TRIES = 32
"""Proposals in one step."""
# Above this many proposals per draw, a lower bound and a correction cost less than they save.
_MOST_COST = 6.0
_SLACK = 0.05
_SCOUTS = 128
_MAX_REFITS = 12
_GOOD_ENOUGH = 0.8


class Frozen(NamedTuple):
    """What warm-up learned about a target."""

    law: Learned
    log_bound: Array
    tight: Array
    """Whether the bound held for a whole batch, so that steps are independent draws."""
    frame: Frames
    """The location and scale of the target."""
    scouts: Array
    """Fixed draws, whitened by `frame`, that measure how the target has moved since."""
    log_scouts: Array
    log_evidence: Array
    """What the scouts made of the log of the target's integral, and their effective number."""
    effective: Array


def untrained(backend: Backend, point: Array) -> Frozen:
    """A stand-in with the shapes of what `learn` returns."""
    xp, law, zero = backend.xp, search.blank_law(backend, point), backend.xp.zeros_like(point[0])
    scouts, frame = xp.tile(point, (_SCOUTS, 1)), law.frames.part(OUTER)
    return Frozen(law, zero, zero > 0, frame, scouts, scouts[:, 0], zero, zero)


def learn(backend: Backend, key: Key, target: Target, point: Array) -> Frozen:
    """Train a proposal, and then learn its bound from fresh draws."""
    xp, (search_key, fit_key, batch_key) = backend.xp, backend.split(key, 3)
    peaks, heights = search.find_peaks(backend, search_key, target, point, None)
    law, _ = fitting.fit(backend, fit_key, target, peaks, heights)
    batch = propose(backend, batch_key, target, broadened(backend, law))
    log_weights = batch.log_ratio(backend)
    top = xp.max(log_ratio(backend, batch.log_target, law.log_prob(backend, batch.points)))
    limit = backend.logsumexp(log_weights) + math.log(_MOST_COST / log_weights.shape[0])
    frame = frames.fit(backend, law.frames.part(OUTER), batch.points, log_weights[None])
    scouts = frame.whiten(batch.points[:_SCOUTS])[0]
    log_scouts = batch.log_proposal[:_SCOUTS] - frame.log_jacobian(backend)
    log_bound, measures = xp.minimum(top + _SLACK, limit), _measure(backend, log_weights[:_SCOUTS])
    return Frozen(law, log_bound, top < limit, frame, scouts, log_scouts, *measures)


def _measure(backend: Backend, log_weights: Array) -> tuple[Array, Array]:
    log_total = backend.logsumexp(log_weights)
    return log_total, backend.xp.exp(2 * log_total - backend.logsumexp(2 * log_weights))


def follow(backend: Backend, target: Target, frozen: Frozen) -> tuple[Frames, Array]:
    """The frame and the bound for a target that has moved, stretched and changed its height.

    Neither depends on the chain's own point, so a step that uses them stays valid.
    """
    first = backend.xp.zeros_like(frozen.log_scouts, dtype=backend.xp.int32)

    def survey(frame: Frames) -> tuple[Frames, Array, Array]:
        points = frame.colour(backend, frozen.scouts, first)
        log_scouts = frozen.log_scouts + frame.log_jacobian(backend)
        return frame, points, log_ratio(backend, target(points), log_scouts)

    def unfinished(state: tuple[Array, Frames, Array, Array]) -> Array:
        effective = _measure(backend, state[-1])[1]
        return (state[0] < _MAX_REFITS) & ~(effective > _GOOD_ENOUGH * frozen.effective)

    def refit(state: tuple[Array, Frames, Array, Array]) -> tuple[Array, Frames, Array, Array]:
        count, frame, points, log_weights = state
        return count + 1, *survey(frames.refit(backend, frame, points, log_weights[None]))

    state = backend.while_loop(unfinished, refit, (first[0], *survey(frozen.frame)))
    return state[1], frozen.log_bound + _measure(backend, state[-1])[0] - frozen.log_evidence


def step(
    backend: Backend,
    key: Key,
    target: Target,
    frozen: Frozen,
    frame: Frames,
    log_bound: Array,
    point: Array,
) -> tuple[Array, Array, Array]:
    """The next point, the proposals made, and whether the chain moved (Tierney 1994).

    Rejection under a low bound M draws from min(p, M q), and a Metropolis step corrects that.
    The chance that all the proposals are rejected does not depend on `point`, so staying put then
    leaves p invariant too.
    """
    xp, (draw_key, uniform_key) = backend.xp, backend.split(key)
    # The law lives where the target was in warm-up, in `frozen.frame`. Now it is in `frame`.
    drawn, _ = frozen.law.draw(backend, draw_key, TRIES)
    then = xp.concat([drawn, _carry(backend, point[None], frame, frozen.frame)])
    now = xp.concat([_carry(backend, drawn, frozen.frame, frame), point[None]])
    stretch = frame.log_jacobian(backend) - frozen.frame.log_jacobian(backend)
    excess = (
        log_ratio(backend, target(now), frozen.law.log_prob(backend, then) + stretch) - log_bound
    )
    log_u = xp.log(backend.uniform(uniform_key, excess.shape, excess))
    accepted = excess[:-1] > log_u[:-1]
    first = xp.argmax(xp.astype(accepted, xp.int32), axis=0, keepdims=True)
    above = xp.where(excess > 0, excess, 0.0)
    moved = xp.any(accepted) & (log_u[-1] < above[first][0] - above[-1])
    return (
        xp.where(moved, now[first][0], point),
        xp.where(xp.any(accepted), first[0] + 1, TRIES),
        moved,
    )


def _carry(backend: Backend, points: Array, source: Frames, goal: Frames) -> Array:
    return goal.centre + source.whiten(points)[0] @ goal.colourer(backend)[0].mT
