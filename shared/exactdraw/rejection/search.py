"""Find a target's modes from one point, whatever their location and scale."""

import functools

import numpy as np

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import trials
from exactdraw.rejection.climb import CLIMBERS, Peaks, climb
from exactdraw.rejection.frames import identity
from exactdraw.rejection.noise import Noise, choose_rows, draw_noise, multiscale_offsets
from exactdraw.rejection.rounds import compiled, run_rounds
from exactdraw.rejection.trials import Target

_SEARCHES = 4
_CLIMB_STEPS = 100
_DECADES_AROUND_INIT = (-3.0, 4.0)
_DECADES_AROUND_PEAK = (0.0, 2.5)
_WIDTH_OCTAVES = 48


def find_peaks(be: Backend, key: Key, target: Target, init: Array, samples: Array | None) -> Peaks:
    """Local maxima of `target`, from starts at all distances. Many of them coincide.

    The first starts are `samples`, or else surround `init`. Later ones surround the highest peak
    so far, at multiples of its width, since only then is it known what counts as near or far.
    """
    value_and_gradient = functools.partial(trials.log_target_and_gradient, be, target)

    def search(key: Key, index: Array, found: Peaks) -> Peaks:
        top = found.points[be.xp.argmax(found.heights)]
        noise = draw_noise(be, key, init)
        starts, strides = _starts(be, noise, index, top, peak_widths(be, target, top), samples)
        return _enqueue(be, found, climb(be, value_and_gradient, starts, strides, _CLIMB_STEPS))

    return run_rounds(be, key, search, _nothing_found(be, init), _SEARCHES)


@compiled
def peak_widths(be: Backend, target: Target, peak: Array) -> Array:
    """How far along each axis the log density stays within 1 of its value at `peak`."""
    xp = be.xp
    dim = len(peak)
    lengths = be.asarray(2.0 ** np.arange(-_WIDTH_OCTAVES, _WIDTH_OCTAVES), peak)
    offsets = lengths[:, None, None] * identity(be, peak)
    probes = xp.stack([peak + offsets, peak - offsets]).reshape((-1, dim))
    values = trials.nan_as_zero_density(be, target(xp.concat([peak[None], probes])))
    higher_side = xp.max(values[1:].reshape((2, -1, dim)), axis=0)
    fallen = higher_side < values[0] - 1
    # The shortest length that falls so far is up to an octave too long.
    return 0.7 * xp.min(xp.where(fallen, lengths[:, None], lengths[-1]), axis=0)


@compiled
def _starts(
    be: Backend, noise: Noise, index: Array, top: Array, widths: Array, samples: Array | None
) -> tuple[Array, Array]:
    """The starts of search number `index` around `top`, and their first strides."""
    xp = be.xp
    if samples is None:
        first = multiscale_offsets(noise, xp.ones_like(top), CLIMBERS - 1, _DECADES_AROUND_INIT)
        first = xp.concat([xp.zeros_like(top[None]), first])
    else:
        first = choose_rows(be, samples, noise.component[:CLIMBERS]) - top
    later = multiscale_offsets(noise, widths, CLIMBERS, _DECADES_AROUND_PEAK)
    offsets = xp.where(index == 0, first, later)
    return top + offsets, 0.1 * xp.abs(offsets) + 1e-3 * widths


@compiled
def _nothing_found(be: Backend, init: Array) -> Peaks:
    points = be.xp.tile(init, (_SEARCHES * CLIMBERS, 1))
    return Peaks(points, be.xp.full_like(points[:, 0], -be.xp.inf))


@compiled
def _enqueue(be: Backend, queue: Peaks, found: Peaks) -> Peaks:
    """`queue` with `found` at its end, and as many dropped from its front."""
    points = be.xp.concat([queue.points[CLIMBERS:], found.points])
    return Peaks(points, be.xp.concat([queue.heights[CLIMBERS:], found.heights]))
