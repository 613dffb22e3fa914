"""Put a mixture's elliptical components on a target's modes, and fit them.

The fit is expectation-maximisation on importance draws from the mixture itself (Cappe, Douc,
Guillin, Marin and Robert 2008).
"""

import math
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.climb import Peaks
from exactdraw.rejection.frames import Frames, axis_frames, refit
from exactdraw.rejection.learned import LearnedMixture, broadened, normalised
from exactdraw.rejection.noise import Noise, draw_noise
from exactdraw.rejection.rounds import compiled, run_rounds
from exactdraw.rejection.search import peak_widths
from exactdraw.rejection.trials import Target, nan_as_zero_density, propose

_FIRST_SHARES = (0.9, 0.08, 0.01, 0.01)
_LEAST_MASS = 1e-3
# A peak this far below the highest gets no component.
_NEGLIGIBLE_DEPTH = 1e3


class _Placement(NamedTuple):
    """The components placed so far."""

    centres: Array
    widths: Array
    cover: Array
    """At each peak, the height of the highest Cauchy bell on one of the centres."""


def _count(dim: int) -> int:
    """How many elliptical components: fewer in more dimensions, where each needs more points."""
    return min(max(64 // dim, 4), 16)


@compiled
def standard_mixture(be: Backend, point: Array) -> LearnedMixture:
    """A mixture before any fitting, with every component standard and at `point`."""
    xp = be.xp
    centres = xp.tile(point, (_count(len(point)) + 2, 1))
    return LearnedMixture(
        frames=axis_frames(be, centres, xp.ones_like(centres)),
        log_masses=normalised(be, xp.zeros_like(centres[:-1, 0])),
        log_shares=xp.log(be.asarray(_FIRST_SHARES, point)),
        flow=be.flows.initial_weights(point),
    )


def place(be: Backend, key: Key, target: Target, peaks: Peaks) -> LearnedMixture:
    """A mixture with each component in turn on the peak that the earlier ones cover worst."""
    xp = be.xp
    point = peaks.points[0]

    def place_one(_: Key, index: Array, placement: _Placement) -> _Placement:
        chosen = xp.argmax(peaks.heights - placement.cover)
        widths = peak_widths(be, target, peaks.points[chosen])
        return _add(be, placement, index, peaks, chosen, widths)

    placement = run_rounds(be, None, place_one, _nothing_placed(be, peaks), _count(len(point)))
    frames = _first_frames(be, draw_noise(be, key, point), placement)
    return standard_mixture(be, point)._replace(frames=frames)


@compiled
def _nothing_placed(be: Backend, peaks: Peaks) -> _Placement:
    xp = be.xp
    blank = xp.zeros_like(peaks.points[: _count(peaks.points.shape[-1])])
    cover = xp.zeros_like(peaks.heights) + (xp.max(peaks.heights) - _NEGLIGIBLE_DEPTH)
    return _Placement(blank, blank, cover)


@compiled
def _add(
    be: Backend, placement: _Placement, index: Array, peaks: Peaks, chosen: Array, widths: Array
) -> _Placement:
    """`placement` with component number `index` on the `chosen` peak."""
    xp = be.xp
    centre = peaks.points[chosen]
    squared_radius = xp.sum(((peaks.points - centre) / widths) ** 2, axis=-1)
    bell = peaks.heights[chosen] - (len(centre) + 1) / 2 * xp.log1p(squared_radius)
    return _Placement(
        be.put(placement.centres, index[None], centre[None]),
        be.put(placement.widths, index[None], widths[None]),
        xp.maximum(placement.cover, bell),
    )


@compiled
def _first_frames(be: Backend, noise: Noise, placement: _Placement) -> Frames:
    def for_every_frame(x: Array) -> Array:
        """The flow and the Cauchy laws start from the highest peak."""
        return be.xp.concat([x[:1], x, x[:1]])

    # Components that share a peak would never part without this.
    jitter = 0.3 * placement.widths * noise.normal[: len(placement.centres)]
    centres = for_every_frame(placement.centres + jitter)
    return axis_frames(be, centres, for_every_frame(placement.widths))


def fit(
    be: Backend, key: Key, target: Target, mixture: LearnedMixture, samples: Array | None
) -> LearnedMixture:
    """`mixture` fitted to `samples`, or else to fresh importance draws in each round."""

    def step(key: Key, _: Array, mixture: LearnedMixture) -> LearnedMixture:
        if samples is not None:
            return _em_step(be, mixture, samples, be.xp.zeros_like(samples[:, 0]))
        batch = propose(be, key, target, broadened(be, mixture))
        return _em_step(be, mixture, batch.points, batch.log_ratio(be))

    return run_rounds(be, key, step, mixture, limit=12 + len(mixture.centre()))


@compiled
def _em_step(
    be: Backend, mixture: LearnedMixture, points: Array, log_weights: Array
) -> LearnedMixture:
    xp = be.xp
    log_joint = (mixture.log_masses[:, None] + mixture.log_components(be, points))[1:]
    log_responsibilities = log_joint - be.logsumexp(log_joint, axis=0)
    own_weights = nan_as_zero_density(be, log_weights + log_responsibilities)

    # The frames of the flow and of the Cauchy laws cover the whole target.
    frame_weights = xp.concat([log_weights[None], own_weights, log_weights[None]])
    frames = refit(be, mixture.frames, points, frame_weights)

    log_masses = normalised(be, be.logsumexp(own_weights))
    log_masses = xp.logaddexp(log_masses, xp.full_like(log_masses, math.log(_LEAST_MASS)))
    log_masses = normalised(be, xp.concat([mixture.log_masses[:1], log_masses]))
    return mixture._replace(frames=frames, log_masses=log_masses)
