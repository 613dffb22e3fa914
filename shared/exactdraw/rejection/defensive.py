"""A host's distribution as a proposal, as it is and in a defensive mixture (Hesterberg 1995).

Cauchy laws of the same location and scale are mixed in. The ratio to any bounded target whose tails
are no heavier than theirs is then bounded.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.loops import draw_in_chunks
from exactdraw.rejection import frames, tails, trials
from exactdraw.rejection.climb import Peaks
from exactdraw.rejection.frames import Frames
from exactdraw.rejection.noise import BATCH, Noise, draw_noise
from exactdraw.rejection.rounds import compiled
from exactdraw.rejection.trials import Trials

_CANDIDATE_SHARES = (0.1, 0.3, 0.6)
_PILOT_SHARE = 0.5
_FRAME_POINTS = 1024


class HostProposal(NamedTuple):
    """A host's distribution as a `trials.Proposal`."""

    sample_batch: Callable[[Key], Array]
    log_density: Callable[[Array], Array]

    def draw(self, be: Backend, key: Key, size: int) -> tuple[Array, Array]:
        return _draw_from_host(be, key, self.sample_batch, size=size)

    def log_prob(self, be: Backend, points: Array) -> Array:
        return self.log_density(points)


@compiled
def _draw_from_host(
    be: Backend, key: Key, sample_batch: Callable[[Key], Array], *, size: int
) -> tuple[Array, Array]:
    def draw(key: Key, slots: Array) -> Array:
        return sample_batch(key)[: len(slots)]

    points = draw_in_chunks(be, key, draw, [be.xp.empty(size)], BATCH)
    return points, be.xp.zeros_like(points[:, 0], dtype=be.xp.bool)


def stage_proposal(be: Backend, key: Key, distribution: Any, inside: Array) -> HostProposal:
    """A host's `distribution`, of which `inside` is a draw, ready for compiled functions."""
    xp = be.xp

    def log_density(x: Array) -> Array:
        supported = distribution.support.check(x)
        if supported.ndim == x.ndim:
            supported = xp.all(supported, axis=-1)
        value = distribution.log_prob(xp.where(supported[..., None], x, inside))
        return xp.where(supported, be.asarray(value, be.as_float(x)), -xp.inf)

    return HostProposal(
        be.stage(lambda key: be.sample(distribution, key, (BATCH,)), key),
        be.stage_rows(log_density, inside, broadcasts=True),
    )


class DefensiveMixture(NamedTuple):
    """A `trials.Mixture` of the user's proposal and the two Cauchy laws."""

    given: HostProposal
    frame: Frames
    """The location and scale of `given`, and so of the Cauchy laws."""
    share: Array
    """The weight of the two Cauchy laws together."""

    def draw(self, be: Backend, key: Key, size: int) -> tuple[Array, Array]:
        given_key, noise_key = be.split(key)
        points, _ = self.given.draw(be, given_key, size)
        noise = draw_noise(be, noise_key, self.centre(), size=size)
        return _mix_in_cauchys(be, points, self.frame, self.share, noise)

    def log_prob(self, be: Backend, points: Array) -> Array:
        xp = be.xp
        given = self.given.log_prob(be, points) + xp.log1p(-self.share)
        # A density that has overflowed far out is zero, and so is its slope.
        given = xp.where(given > -xp.inf, given, xp.finfo(given.dtype).min)
        log_shares = xp.broadcast_to(xp.log(self.share / 2), (2,))
        return xp.logaddexp(given, tails.log_cauchys(be, self.frame, points, log_shares))

    def widths(self, be: Backend) -> Array:
        return self.frame.widths(be)[0]

    def centre(self) -> Array:
        return self.frame.centre[0]


@compiled
def _mix_in_cauchys(
    be: Backend, points: Array, frame: Frames, share: Array, noise: Noise
) -> tuple[Array, Array]:
    """`points` with a random `share` replaced by Cauchy draws, and which those are."""
    xp = be.xp
    heavy = noise.tail < share
    is_product = xp.where(noise.component < 0.5, 0, 1)
    images = tails.draw(be, noise, tails.CAUCHY + is_product)
    cauchys = tails.with_product_frame(be, frame).colour(be, images, is_product)
    return xp.where(heavy[:, None], cauchys, points), heavy


def pilot_mixture(be: Backend, key: Key, given: HostProposal) -> tuple[DefensiveMixture, Array]:
    """`given` with enough heavy tail to explore, and whether its support has any volume."""
    draw_key, noise_key = be.split(key)
    points, _ = given.draw(be, draw_key, BATCH)
    frame, jittered = _fit_frame(be, points, draw_noise(be, noise_key, points[0]))
    still_inside = be.xp.sum(trials.log_proposal(be, given, jittered) > -math.inf)
    mixture = DefensiveMixture(given, frame, be.asarray(_PILOT_SHARE, points))
    return mixture, still_inside > BATCH // 50


@compiled
def _fit_frame(be: Backend, points: Array, noise: Noise) -> tuple[Frames, Array]:
    """The frame of `points`, and the points each moved a little."""
    xp = be.xp
    subset = points[:_FRAME_POINTS]
    quarter = _FRAME_POINTS // 4
    lower, median, upper = xp.sort(subset, axis=0)[quarter::quarter]
    widths = xp.where(upper > lower, upper - lower, 1.0)
    frame = frames.axis_frames(be, median[None], widths[None])
    frame = frames.fit(be, frame, subset, xp.zeros_like(subset[None, :, 0]))
    return frame, points + 0.01 * widths * noise.normal


@compiled
def with_best_share(be: Backend, mixture: DefensiveMixture, pilot: Trials) -> DefensiveMixture:
    """`mixture` with the share of heavy tail that gives the lowest bound on the pilot's points."""
    xp = be.xp

    def log_bound(_: None, share: Array) -> tuple[None, Array]:
        log_proposal = mixture._replace(share=share).log_prob(be, pilot.points)
        return None, xp.max(trials.log_ratio(be, pilot.log_target, log_proposal))

    shares = be.asarray(_CANDIDATE_SHARES, mixture.share)
    _, log_bounds = be.scan(log_bound, None, shares)
    return mixture._replace(share=shares[xp.argmin(log_bounds)])


@compiled
def uncovered_mass(be: Backend, given: HostProposal, pilot: Trials, log_bound: Array) -> Array:
    """An estimate of the share of the target's mass above exp(log_bound) times `given`."""
    xp = be.xp
    log_given = given.log_prob(be, pilot.points)
    log_covered = xp.where(log_given > -xp.inf, log_given + log_bound - pilot.log_target, -xp.inf)
    uncovered = xp.where(log_covered < 0, -xp.expm1(log_covered), 0.0)
    log_weights = pilot.log_ratio(be)
    weights = xp.exp(log_weights - be.logsumexp(log_weights))
    return xp.sum(xp.where(log_weights > -xp.inf, weights * uncovered, 0.0))


@compiled
def bound_for_both(
    be: Backend, mixture: DefensiveMixture, log_bound: Array, peaks: Peaks, batch: Trials
) -> Array:
    """The mixture's `log_bound`, raised to hold for the user's proposal too where that is cheap.

    `peaks` are those of the log ratio to the mixture.
    """
    xp = be.xp
    points = xp.concat([peaks.points, batch.points])
    at_peaks = peaks.heights + mixture.log_prob(be, peaks.points)
    log_target = xp.concat([at_peaks, batch.log_target])
    alone = xp.max(trials.log_ratio(be, log_target, mixture.given.log_prob(be, points)))
    cheap = (log_bound < alone) & (alone < log_bound + math.log(2))
    return xp.where(cheap, alone, log_bound)
