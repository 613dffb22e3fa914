"""Learn a bound on the log ratio of target to proposal."""

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import trials
from exactdraw.rejection.climb import CLIMBERS, climb
from exactdraw.rejection.loops import compiled, repeat
from exactdraw.rejection.noise import BATCH, Noise, draw_noise, scatter
from exactdraw.rejection.trials import HeavyLaw, Target, Trials

_BEST_STARTS = CLIMBERS // 4
_CLIMB_STEPS = 60
_POLISHED, _POLISH_ROUNDS = 16, 4


def highest_points(
    backend: Backend, key: Key, target: Target, law: HeavyLaw, leads: Trials
) -> tuple[Array, Array]:
    """The highest local maxima of the log ratio, and its values there.

    The best of the `leads` climb to the nearest maxima. Starts scattered far around climb to
    modes and tails that the proposal all but misses.
    """

    def values_and_slopes(points: Array) -> tuple[Array, Array]:
        above = trials.evaluate_with_slopes(backend, target, points)
        return _over_proposal(backend, law, points, *above)

    # Slopes cannot lead along the edge of a support, but random probes can.
    def polish(key: Key, _: Array, leaders: tuple[Array, Array]) -> tuple[Array, Array]:
        probes = _probes(backend, draw_noise(backend, key, widths), leaders[0], widths)
        log_target = trials.evaluate(backend, target, probes)
        return _improve(backend, *leaders, probes, log_target, trials.density(backend, law, probes))

    start_key, climb_key, polish_key = backend.split(key, 3)
    widths = _widths(backend, law)
    starts, strides = _starts(backend, draw_noise(backend, start_key, widths), widths, leads)
    points, values = climb(backend, climb_key, values_and_slopes, starts, strides, _CLIMB_STEPS)
    return repeat(backend, polish, polish_key, _leaders(backend, points, values), _POLISH_ROUNDS)


@compiled
def _widths(backend: Backend, law: HeavyLaw) -> Array:
    return law.widths(backend)


@compiled
def _starts(backend: Backend, noise: Noise, widths: Array, leads: Trials) -> tuple[Array, Array]:
    xp = backend.xp
    best = leads.points[xp.argsort(-leads.log_ratio(backend))[:_BEST_STARTS]]
    offsets = scatter(noise, widths, CLIMBERS - _BEST_STARTS, decades=(0.0, 2.0))
    strides = xp.concat([xp.zeros_like(best) + 0.02 * widths, 0.1 * xp.abs(offsets)])
    return xp.concat([best, best[0] + offsets]), strides


@compiled
def _over_proposal(
    backend: Backend, law: HeavyLaw, points: Array, log_target: Array, target_slopes: Array
) -> tuple[Array, Array]:
    log_proposal, slopes = backend.value_and_grad(lambda x: law.log_prob(backend, x), points)
    return trials.log_ratio(backend, log_target, log_proposal), target_slopes - slopes


@compiled
def _leaders(backend: Backend, points: Array, values: Array) -> tuple[Array, Array]:
    order = backend.xp.argsort(-values)[:_POLISHED]
    return points[order], values[order]


@compiled
def _probes(backend: Backend, noise: Noise, points: Array, widths: Array) -> Array:
    offsets = scatter(noise, widths, BATCH, decades=(-3.0, 0.0))
    return backend.xp.tile(points, (BATCH // _POLISHED, 1)) + offsets


@compiled
def _improve(
    backend: Backend,
    points: Array,
    values: Array,
    probes: Array,
    log_target: Array,
    log_proposal: Array,
) -> tuple[Array, Array]:
    xp = backend.xp
    values = xp.concat([values, trials.log_ratio(backend, log_target, log_proposal)])
    best = xp.argmax(xp.reshape(values, (-1, _POLISHED)), axis=0) * _POLISHED + xp.arange(_POLISHED)
    return xp.concat([points, probes])[best], values[best]
