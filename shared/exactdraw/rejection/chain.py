"""Rejection as a Markov step, which is right for any proposal and any bound.

Rejection under a bound M that is too low draws from min(p, M q), and a Metropolis-Hastings step
corrects that (Tierney 1994, Markov chains for exploring posterior distributions, section 2.3).
"""

import math
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.loops import iterate
from exactdraw.rejection import components, fitting, frames, search
from exactdraw.rejection.frames import Frames
from exactdraw.rejection.learned import CAUCHY_FRAME, LearnedMixture, broadened
from exactdraw.rejection.trials import Target, log_ratio, propose

TRIES = 32
"""Proposals in one step."""
# Above this many proposals per draw, a lower bound and a correction cost less than they save.
_MOST_PROPOSALS_PER_DRAW = 6.0
_SLACK = 0.05
_PROBES = 128
_MAX_REFITS = 12
# A frame fits once the probes have this share of the effective size that they had in warm-up.
_GOOD_ENOUGH = 0.8


class Frozen(NamedTuple):
    """What warm-up learned about a target."""

    mixture: LearnedMixture
    log_bound: Array
    tight: Array
    """Whether the bound held for a whole batch, so that steps are independent draws."""
    frame: Frames
    """The location and scale of the target."""
    probes: Array
    """Fixed importance draws, whitened by `frame`, that measure how the target has moved since."""
    log_probe_density: Array
    """The log density from which `probes` were drawn."""
    log_total_weight: Array
    effective_size: Array
    """With `log_total_weight`, what the importance weights of the probes gave in warm-up."""


class _Survey(NamedTuple):
    """The probes, placed in a frame, with their log importance weights."""

    frame: Frames
    points: Array
    log_weights: Array


def untrained(be: Backend, point: Array) -> Frozen:
    """A stand-in with the shapes of what `learn` returns for points like `point`."""
    xp = be.xp
    mixture = components.standard_mixture(be, point)
    zero = xp.zeros_like(point[0])
    probes = xp.tile(point, (_PROBES, 1))
    frame = mixture.frames.part(CAUCHY_FRAME)
    return Frozen(mixture, zero, zero > 0, frame, probes, probes[:, 0], zero, zero)


def learn(be: Backend, key: Key, target: Target, point: Array) -> Frozen:
    """Train a proposal for `target` from `point`, and learn its bound from fresh draws."""
    xp = be.xp
    search_key, fit_key, batch_key = be.split(key, 3)
    peaks = search.find_peaks(be, search_key, target, point, None)
    mixture, _ = fitting.fit(be, fit_key, target, peaks)

    batch = propose(be, batch_key, target, broadened(be, mixture))
    log_weights = batch.log_ratio(be)
    highest = xp.max(log_ratio(be, batch.log_target, mixture.log_prob(be, batch.points)))
    log_evidence = be.logsumexp(log_weights) - math.log(len(log_weights))
    affordable = log_evidence + math.log(_MOST_PROPOSALS_PER_DRAW)

    frame = frames.fit(be, mixture.frames.part(CAUCHY_FRAME), batch.points, log_weights[None])
    return Frozen(
        mixture,
        log_bound=xp.minimum(highest + _SLACK, affordable),
        tight=highest < affordable,
        frame=frame,
        probes=frame.whiten(batch.points[:_PROBES])[0],
        log_probe_density=batch.log_proposal[:_PROBES] - frame.log_jacobian(be),
        log_total_weight=be.logsumexp(log_weights[:_PROBES]),
        effective_size=_effective_size(be, log_weights[:_PROBES]),
    )


def follow(be: Backend, target: Target, frozen: Frozen) -> tuple[Frames, Array]:
    """The frame and the log bound for a target that has moved, stretched and changed its height.

    Neither depends on the chain's own point, so a step that uses them stays valid.
    """

    def survey(frame: Frames) -> _Survey:
        points = _colour(be, frame, frozen.probes)
        log_density = frozen.log_probe_density + frame.log_jacobian(be)
        return _Survey(frame, points, log_ratio(be, target(points), log_density))

    def fits_badly(last: _Survey) -> Array:
        return ~(_effective_size(be, last.log_weights) > _GOOD_ENOUGH * frozen.effective_size)

    def refit(last: _Survey) -> _Survey:
        return survey(frames.refit(be, last.frame, last.points, last.log_weights[None]))

    last = iterate(be, fits_badly, refit, survey(frozen.frame), _MAX_REFITS)
    rise = be.logsumexp(last.log_weights) - frozen.log_total_weight
    return last.frame, frozen.log_bound + rise


def step(
    be: Backend,
    key: Key,
    target: Target,
    frozen: Frozen,
    frame: Frames,
    log_bound: Array,
    point: Array,
) -> tuple[Array, Array, Array]:
    """One step that leaves `target` invariant.

    The chance that all the proposals are rejected does not depend on `point`, so staying put then
    leaves it invariant too.

    Args:
        be: The backend.
        key: A random key.
        target: The log density.
        frozen: What warm-up learned.
        frame: Where the target is now, from `follow` or else `frozen.frame`.
        log_bound: Its bound now, from `follow` or else `frozen.log_bound`.
        point: The chain's (d,) state.

    Returns:
        The next point, the number of proposals made, and whether the chain moved.
    """
    xp = be.xp
    draw_key, uniform_key = be.split(key)

    # The mixture lives where the target was in warm-up. The last row is the chain's own point.
    drawn, _ = frozen.mixture.draw(be, draw_key, TRIES)
    in_old_frame = xp.concat([drawn, _colour(be, frozen.frame, frame.whiten(point[None])[0])])
    candidates = xp.concat([_colour(be, frame, frozen.frame.whiten(drawn)[0]), point[None]])
    log_jacobian = frame.log_jacobian(be) - frozen.frame.log_jacobian(be)
    log_proposal = frozen.mixture.log_prob(be, in_old_frame) + log_jacobian
    excess = log_ratio(be, target(candidates), log_proposal) - log_bound

    log_u = xp.log(be.uniform(uniform_key, excess.shape, excess))
    accepted = excess[:-1] > log_u[:-1]
    any_accepted = xp.any(accepted)
    # An index vector, because torch reads a scalar index in Python.
    first = xp.argmax(xp.astype(accepted, xp.int32), axis=0, keepdims=True)

    above_bound = xp.where(excess > 0, excess, 0.0)
    moved = any_accepted & (log_u[-1] < above_bound[first][0] - above_bound[-1])
    num_proposals = xp.where(any_accepted, first[0] + 1, TRIES)
    return xp.where(moved, candidates[first][0], point), num_proposals, moved


def _colour(be: Backend, frame: Frames, images: Array) -> Array:
    """The points behind (n, d) images in a single frame."""
    return frame.centre + images @ frame.scale(be)[0].mT


def _effective_size(be: Backend, log_weights: Array) -> Array:
    return be.xp.exp(2 * be.logsumexp(log_weights) - be.logsumexp(2 * log_weights))
