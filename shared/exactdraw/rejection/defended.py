"""A host's distribution as a proposal, as it is and with heavy tails mixed in."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import tails
from exactdraw.rejection.frames import Frames, axis_frames, fit
from exactdraw.rejection.loops import compiled
from exactdraw.rejection.noise import BATCH, Noise, draw_noise
from exactdraw.rejection.trials import Trials, density, log_ratio

_SHARES = (0.1, 0.3, 0.6)
_PILOT_SHARE = 0.5
_FRAME_POINTS = 1024


class Given(NamedTuple):
    """A host's distribution: a staged sampler of one batch, and its staged log density."""

    sampler: Callable[[Key], Array]
    log_density: Callable[[Array], Array]

    def draw(self, backend: Backend, key: Key, size: int) -> tuple[Array, Array]:
        return _draw_batches(backend, key, self.sampler, size=size)

    def log_prob(self, backend: Backend, points: Array) -> Array:
        return self.log_density(points)


@compiled
def _draw_batches(
    backend: Backend, key: Key, sampler: Callable[[Key], Array], *, size: int
) -> tuple[Array, Array]:
    def batch(key: Key, _: None) -> tuple[Key, Array]:
        key, batch_key = backend.split(key)
        return key, sampler(batch_key)

    xp, (_, batches) = backend.xp, backend.scan(batch, key, length=max(math.ceil(size / BATCH), 1))
    points = xp.reshape(batches, (-1, batches.shape[-1]))[:size]
    return points, xp.zeros_like(points[:, 0], dtype=xp.bool)


def stage_proposal(backend: Backend, key: Key, distribution: Any, inside: Array) -> Given:
    """Stage a host's distribution, of which `inside` is a draw."""
    xp = backend.xp

    def log_density(x: Array) -> Array:
        supported = distribution.support.check(x)
        if supported.ndim == x.ndim:
            supported = xp.all(supported, axis=-1)
        value = distribution.log_prob(xp.where(supported[..., None], x, inside))
        return xp.where(supported, backend.asarray(value, backend.as_float(x)), -xp.inf)

    return Given(
        backend.stage(lambda key: backend.sample(distribution, key, (BATCH,)), key),
        backend.stage_rows(log_density, inside, broadcasts=True),
    )


class Defended(NamedTuple):
    """A given proposal, with a `share` of Cauchy laws of the same location and scale."""

    given: Given
    frame: Frames
    share: Array

    def draw(self, backend: Backend, key: Key, size: int) -> tuple[Array, Array]:
        given_key, noise_key = backend.split(key)
        points, _ = self.given.draw(backend, given_key, size)
        noise = draw_noise(backend, noise_key, self.point(), size=size)
        return _add_outliers(backend, points, self.frame, self.share, noise)

    def log_prob(self, backend: Backend, points: Array) -> Array:
        xp, halves = backend.xp, backend.xp.log(backend.xp.stack([self.share / 2] * 2))
        given = self.given.log_prob(backend, points) + xp.log1p(-self.share)
        # A density that has overflowed far out is zero, and so is its slope.
        given = xp.where(given > -xp.inf, given, xp.finfo(given.dtype).min)
        return xp.logaddexp(given, tails.log_cauchys(backend, self.frame, points, halves))

    def widths(self, backend: Backend) -> Array:
        return self.frame.widths(backend)[0]

    def point(self) -> Array:
        return self.frame.centre[0]


@compiled
def _add_outliers(
    backend: Backend, points: Array, frame: Frames, share: Array, noise: Noise
) -> tuple[Array, Array]:
    xp = backend.xp
    heavy, index = noise.uniform[1] < share, xp.where(noise.uniform[2] < 0.5, 0, 1)
    images = tails.draw(backend, noise, tails.CAUCHY + index)
    outliers = tails.with_axes(backend, frame).colour(backend, images, index)
    return xp.where(heavy[:, None], outliers, points), heavy


def defend(backend: Backend, key: Key, given: Given) -> tuple[Defended, Array]:
    """`given` with enough heavy tail to explore, and whether its support has any volume."""
    draw_key, noise_key = backend.split(key)
    points, _ = given.draw(backend, draw_key, BATCH)
    frame, jittered = _fit_frame(backend, points, draw_noise(backend, noise_key, points[0]))
    inside = backend.xp.sum(density(backend, given, jittered) > -math.inf)
    return Defended(given, frame, backend.asarray(_PILOT_SHARE, points)), inside > BATCH // 50


@compiled
def _fit_frame(backend: Backend, points: Array, noise: Noise) -> tuple[Frames, Array]:
    """The frame of some points, and the points each moved a little."""
    xp, some = backend.xp, points[:_FRAME_POINTS]
    low, middle, high = xp.sort(some, axis=0)[_FRAME_POINTS // 4 :: _FRAME_POINTS // 4]
    widths = xp.where(high > low, high - low, 1.0)
    frame = axis_frames(backend, middle[None], widths[None])
    frame = fit(backend, frame, some, xp.zeros_like(some[None, :, 0]))
    return frame, points + 0.01 * widths * noise.normal


@compiled
def with_best_share(backend: Backend, law: Defended, pilot: Trials) -> Defended:
    """`law` with the share of heavy tail that gives the lowest bound on the pilot's points."""
    xp, shares = backend.xp, backend.asarray(_SHARES, law.share)

    def bound(_: None, share: Array) -> tuple[None, Array]:
        log_proposal = law._replace(share=share).log_prob(backend, pilot.points)
        return None, xp.max(log_ratio(backend, pilot.log_target, log_proposal))

    return law._replace(share=shares[xp.argmin(backend.scan(bound, None, shares)[1])])


@compiled
def uncovered_mass(backend: Backend, given: Given, pilot: Trials, log_bound: Array) -> Array:
    """An estimate of the share of the target's mass above exp(log_bound) times `given`."""
    xp, log_weights = backend.xp, pilot.log_ratio(backend)
    log_given = given.log_prob(backend, pilot.points)
    log_cover = xp.where(log_given > -xp.inf, log_given + log_bound - pilot.log_target, -xp.inf)
    excess = xp.where(log_cover < 0, -xp.expm1(log_cover), 0.0)
    shares = xp.exp(log_weights - backend.logsumexp(log_weights))
    return xp.sum(xp.where(log_weights > -xp.inf, shares * excess, 0.0))


@compiled
def bound_for_both(
    backend: Backend,
    law: Defended,
    mixed: Array,
    peaks: Array,
    log_ratios: Array,
    leads: Trials,
) -> Array:
    """The bound `mixed`, raised to hold for the given proposal too where that is cheap."""
    xp = backend.xp
    points = xp.concat([peaks, leads.points])
    log_target = xp.concat([log_ratios + law.log_prob(backend, peaks), leads.log_target])
    alone = xp.max(log_ratio(backend, log_target, law.given.log_prob(backend, points)))
    return xp.where((mixed < alone) & (alone < mixed + math.log(2)), alone, mixed)
