"""Find the maximum of the log ratio of target to proposal.

The largest ratio seen so far (Caffo, Booth and Davison 2002) is too low wherever the proposal is
thin, so the ratio is climbed instead.
"""

from exactdraw.arrays import arange
from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import trials
from exactdraw.rejection.climb import CLIMBERS, Peaks, climb
from exactdraw.rejection.noise import BATCH, Noise, draw_noise, multiscale_offsets
from exactdraw.rejection.rounds import compiled, run_rounds
from exactdraw.rejection.trials import Mixture, Target, Trials

_STARTS_FROM_BATCH = CLIMBERS // 4
_CLIMB_STEPS = 60
_POLISHED_PEAKS = 16
_POLISH_ROUNDS = 4


def highest_ratios(be: Backend, key: Key, target: Target, mixture: Mixture, batch: Trials) -> Peaks:
    """The highest local maxima of the log ratio of `target` to `mixture`.

    The best points of `batch` climb to the nearest maxima. Starts scattered far around them climb
    to modes and tails that the proposal all but misses.
    """
    start_key, polish_key = be.split(key)
    widths = _widths(be, mixture)

    def log_ratio_and_gradient(points: Array) -> tuple[Array, Array]:
        numerator = trials.log_target_and_gradient(be, target, points)
        return _divide_by_proposal(be, mixture, points, *numerator)

    # Gradients cannot lead along the edge of a support, but random probes can.
    def polish(key: Key, _: Array, peaks: Peaks) -> Peaks:
        probes = _probes(be, draw_noise(be, key, widths), peaks.points, widths)
        log_target = trials.log_target(be, target, probes)
        log_proposal = trials.log_proposal(be, mixture, probes)
        return _move_to_best_probe(be, peaks, probes, log_target, log_proposal)

    starts, strides = _starts(be, draw_noise(be, start_key, widths), widths, batch)
    peaks = climb(be, log_ratio_and_gradient, starts, strides, _CLIMB_STEPS)
    return run_rounds(be, polish_key, polish, _highest(be, peaks), _POLISH_ROUNDS)


@compiled
def _widths(be: Backend, mixture: Mixture) -> Array:
    return mixture.widths(be)


@compiled
def _starts(be: Backend, noise: Noise, widths: Array, batch: Trials) -> tuple[Array, Array]:
    """The climbers' first points and first strides."""
    xp = be.xp
    best = batch.points[xp.argsort(-batch.log_ratio(be))[:_STARTS_FROM_BATCH]]
    offsets = multiscale_offsets(noise, widths, CLIMBERS - _STARTS_FROM_BATCH, decades=(0.0, 2.0))
    starts = xp.concat([best, best[0] + offsets])
    strides = xp.concat([xp.broadcast_to(0.02 * widths, best.shape), 0.1 * xp.abs(offsets)])
    return starts, strides


@compiled
def _divide_by_proposal(
    be: Backend, mixture: Mixture, points: Array, log_target: Array, target_gradient: Array
) -> tuple[Array, Array]:
    log_proposal, gradient = be.value_and_grad(lambda x: mixture.log_prob(be, x), points)
    return trials.log_ratio(be, log_target, log_proposal), target_gradient - gradient


@compiled
def _highest(be: Backend, peaks: Peaks) -> Peaks:
    order = be.xp.argsort(-peaks.heights)[:_POLISHED_PEAKS]
    return Peaks(peaks.points[order], peaks.heights[order])


@compiled
def _probes(be: Backend, noise: Noise, points: Array, widths: Array) -> Array:
    """A batch of points near each of `points` in turn."""
    offsets = multiscale_offsets(noise, widths, BATCH, decades=(-3.0, 0.0))
    return be.xp.tile(points, (BATCH // _POLISHED_PEAKS, 1)) + offsets


@compiled
def _move_to_best_probe(
    be: Backend, peaks: Peaks, probes: Array, log_target: Array, log_proposal: Array
) -> Peaks:
    xp = be.xp
    points = xp.concat([peaks.points, probes])
    heights = xp.concat([peaks.heights, trials.log_ratio(be, log_target, log_proposal)])
    # Column j holds peak j and its own probes.
    best_row = xp.argmax(heights.reshape((-1, _POLISHED_PEAKS)), axis=0)
    best = best_row * _POLISHED_PEAKS + arange(be, _POLISHED_PEAKS, heights)
    return Peaks(points[best], heights[best])
