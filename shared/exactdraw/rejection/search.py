"""Find a target's modes, location and scale from one point, and put bumps on them."""

import functools
import math

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.climb import CLIMBERS, climb
from exactdraw.rejection.frames import Frames, axis_frames, refit
from exactdraw.rejection.learned import Learned, broadened, normalised
from exactdraw.rejection.loops import compiled, repeat
from exactdraw.rejection.noise import Noise, choose, draw_noise, scatter
from exactdraw.rejection.trials import (
    Target,
    evaluate_with_slopes,
    nan_as_zero_density,
    propose,
)

_SEARCHES = 4
_CLIMB_STEPS = 100
_FIRST_DECADES, _LATER_DECADES = (-3.0, 4.0), (0.0, 2.5)
_WIDTH_OCTAVES = 48


def find_peaks(
    backend: Backend, key: Key, target: Target, init: Array, samples: Array | None
) -> tuple[Array, Array]:
    """Local maxima and their heights, from starts at all distances.

    The first starts are `samples`, or else surround `init`. Later ones surround the highest peak
    so far, at multiples of its width, since only then is it known what counts as near or far.
    """
    values_and_slopes = functools.partial(evaluate_with_slopes, backend, target)

    def search(key: Key, index: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        top = found[0][backend.xp.argmax(found[1])]
        noise, widths = draw_noise(backend, key, init), _widths(backend, target, top)
        starts = _starts(backend, noise, index == 0, top, widths, samples)
        more = climb(backend, key, values_and_slopes, *starts, _CLIMB_STEPS)
        return _enqueue(backend, found, more)

    return repeat(backend, search, key, _nothing_found(backend, init), _SEARCHES)


@compiled
def _starts(
    backend: Backend,
    noise: Noise,
    first: Array,
    top: Array,
    widths: Array,
    samples: Array | None,
) -> tuple[Array, Array]:
    """Starts around `top`, and their first strides."""
    xp = backend.xp
    if samples is None:
        offsets = scatter(noise, xp.ones_like(top), CLIMBERS, _FIRST_DECADES)
        offsets = xp.concat([xp.zeros_like(top[None]), offsets[1:]])
    else:
        rows = choose(backend, xp.zeros_like(samples[:, 0]), noise.uniform[0, :CLIMBERS])
        offsets = samples[rows] - top
    offsets = xp.where(first, offsets, scatter(noise, widths, CLIMBERS, _LATER_DECADES))
    return top + offsets, 0.1 * xp.abs(offsets) + 1e-3 * widths


@compiled
def _nothing_found(backend: Backend, init: Array) -> tuple[Array, Array]:
    peaks = backend.xp.tile(init, (_SEARCHES * CLIMBERS, 1))
    return peaks, backend.xp.full_like(peaks[:, 0], -math.inf)


@compiled
def _enqueue(
    backend: Backend, queue: tuple[Array, ...], found: tuple[Array, ...]
) -> tuple[Array, Array]:
    xp = backend.xp
    return xp.concat([queue[0][CLIMBERS:], found[0]]), xp.concat([queue[1][CLIMBERS:], found[1]])


@compiled
def _widths(backend: Backend, target: Target, peak: Array) -> Array:
    """How far along each axis the log density stays within 1 of its value at `peak`."""
    xp, dim = backend.xp, peak.shape[0]
    lengths = 2 ** backend.asarray(xp.arange(-_WIDTH_OCTAVES, _WIDTH_OCTAVES), peak)
    offsets = lengths[:, None, None] * backend.asarray(xp.eye(dim), peak)
    probes = xp.reshape(xp.stack([peak + offsets, peak - offsets]), (-1, dim))
    values = nan_as_zero_density(backend, target(xp.concat([peak[None], probes])))
    fallen = xp.max(xp.reshape(values[1:], (2, -1, dim)), axis=0) < values[0] - 1
    return 0.7 * xp.min(xp.where(fallen, lengths[:, None], lengths[-1]), axis=0)


def seed_bumps(backend: Backend, key: Key, target: Target, peaks: Array, heights: Array) -> Learned:
    """Put each bump in turn on the peak that the earlier ones cover worst."""
    xp, count = backend.xp, _bumps(peaks.shape[-1])

    def place(_: Key, index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        chosen = xp.argmax(heights - state[0])
        return _record(backend, state, index, chosen, peaks, heights,
                       _widths(backend, target, peaks[chosen]))  # fmt: skip

    blank = xp.zeros_like(peaks[:count])
    start: tuple[Array, ...] = (xp.zeros_like(heights) + xp.max(heights) - 1e3, blank, blank)
    _, centres, widths = repeat(backend, place, key, start, count)
    frames = _first_frames(backend, draw_noise(backend, key, peaks[0]), centres, widths)
    return blank_law(backend, peaks[0])._replace(frames=frames)


@compiled
def _record(
    backend: Backend,
    state: tuple[Array, ...],
    index: Array,
    chosen: Array,
    peaks: Array,
    heights: Array,
    width: Array,
) -> tuple[Array, ...]:
    xp, (cover, centres, widths), peak = backend.xp, state, peaks[chosen]
    squared = xp.sum(((peaks - peak) / width) ** 2, axis=-1)
    reach = heights[chosen] - (peak.shape[0] + 1) / 2 * xp.log1p(squared)
    return (
        xp.maximum(cover, reach),
        backend.put(centres, index[None], peak[None]),
        backend.put(widths, index[None], width[None]),
    )


def _bumps(dim: int) -> int:
    """Fewer in more dimensions, where each needs more points to fit."""
    return min(max(64 // dim, 4), 16)


@compiled
def blank_law(backend: Backend, point: Array) -> Learned:
    """A law before any fitting, with every part standard and at `point`."""
    xp = backend.xp
    centres = xp.tile(point, (_bumps(point.shape[0]) + 2, 1))
    frames = axis_frames(backend, centres, xp.ones_like(centres))
    log_masses = normalised(backend, xp.zeros_like(centres[:-1, 0]))
    log_shares = xp.log(backend.asarray([0.9, 0.08, 0.01, 0.01], point))
    return Learned(frames, log_masses, log_shares, backend.flow_weights(point))


@compiled
def _first_frames(backend: Backend, noise: Noise, centres: Array, widths: Array) -> Frames:
    # Bumps that share a peak would never part without this.
    centres = centres + 0.3 * widths * noise.normal[: centres.shape[0]]
    return axis_frames(backend, *(backend.xp.concat([x[:1], x, x[:1]]) for x in (centres, widths)))


def fit_bumps(
    backend: Backend, key: Key, target: Target, law: Learned, samples: Array | None
) -> Learned:
    """Expectation-maximisation on `samples`, or else on fresh importance draws each round."""

    def step(key: Key, _: Array, law: Learned) -> Learned:
        if samples is not None:
            return _maximise(backend, law, samples, backend.xp.zeros_like(samples[:, 0]))
        pool = propose(backend, key, target, broadened(backend, law))
        return _maximise(backend, law, pool.points, pool.log_ratio(backend))

    rounds = 12 + law.frames.centre.shape[-1]
    return repeat(backend, step, key, law, rounds)


@compiled
def _maximise(backend: Backend, law: Learned, points: Array, log_weights: Array) -> Learned:
    xp = backend.xp
    log_bumps = (law.log_masses[:, None] + law.log_parts(backend, points))[1:]
    claims = log_weights + log_bumps - backend.logsumexp(log_bumps, axis=0)
    claims = nan_as_zero_density(backend, claims)
    # The frames of the flow and of the Cauchy laws cover the whole target.
    everything = log_weights[None]
    frames = refit(backend, law.frames, points, xp.concat([everything, claims, everything]))
    log_masses = normalised(backend, backend.logsumexp(claims))
    log_masses = xp.logaddexp(log_masses, xp.zeros_like(log_masses) + math.log(1e-3))
    return law._replace(
        frames=frames, log_masses=normalised(backend, xp.concat([law.log_masses[:1], log_masses]))
    )
