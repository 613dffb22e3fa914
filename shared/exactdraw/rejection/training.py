"""Train a learned proposal: first to cover the target, then to lower the bound itself."""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.frames import Frames, identity
from exactdraw.rejection.learned import Learned, broadened, normalised
from exactdraw.rejection.loops import compiled, repeat
from exactdraw.rejection.noise import BATCH, Noise, choose, draw_noise, scatter
from exactdraw.rejection.trials import Target, Trials, density, log_ratio, try_points

ROUNDS = 24
_COVERING_ROUNDS = 8
_STEPS, _MINIBATCH = 32, 256
_RATE = 1e-2
_LOGIT_SPEED = 4.0
_SHARPNESS = 6.0
# However light the target seems, the heavy laws keep this much.
_LEAST_SHARES = (0.0, 0.03, 0.01, 0.01)
# So many points of a pool are fresh draws. The rest lie near the worst points of the last pool,
# and so climb the ratio into places that a draw would seldom reach.
_FRESH = BATCH * 7 // 8


class _Origin(NamedTuple):
    """The law from which the parameters are offsets, and the inverses of its frames."""

    law: Learned
    colourer: Array


class _Adam(NamedTuple):
    parameters: Array
    momentum: Array
    power: Array


class _Trainee(NamedTuple):
    adam: _Adam
    worst_points: Array
    history: Array
    """Proposals per draw, as the pool of each round shows it."""


def train(
    backend: Backend,
    key: Key,
    target: Target,
    start: Learned,
    samples: Array | None,
    on_round: Callable[[], object],
) -> tuple[Learned, Array]:
    """Train the flow and the bumps of `start`. Returns the law and its history."""
    origin, trainee = _begin(backend, start)

    def step(key: Key, index: Array, trainee: _Trainee) -> _Trainee:
        draw_key, noise_key = backend.split(key)
        law = _unpack(backend, origin, trainee.adam.parameters)
        broad, noise = broadened(backend, law), draw_noise(backend, noise_key, law.point())
        points, heavy = broad.draw(backend, draw_key, BATCH)
        points = _with_neighbours(backend, points, trainee.worst_points, origin, noise)
        pool = try_points(backend, target, broad, points, heavy)
        on_round()
        lesson = _lesson(backend, noise, index, pool, density(backend, law, points), samples)
        return _round(backend, origin, trainee, index, lesson)

    trainee = repeat(backend, step, key, trainee, ROUNDS)
    return _unpack(backend, origin, trainee.adam.parameters), trainee.history


@compiled
def _begin(backend: Backend, start: Learned) -> tuple[_Origin, _Trainee]:
    xp, (count, dim), point = backend.xp, start.frames.centre.shape, start.point()
    offsets = backend.asarray(xp.zeros(count * (dim + 1) * dim + count + 3), point)
    parameters = xp.concat([offsets, start.flow])
    adam = _Adam(parameters, xp.zeros_like(parameters), xp.zeros_like(parameters))
    history = backend.asarray(xp.zeros(ROUNDS), point)
    # The flow begins with half of the mass, or the bumps would leave it nothing to learn from.
    log_masses = xp.concat([xp.zeros_like(point[:1]), start.log_masses[1:]])
    origin = _Origin(start._replace(log_masses=log_masses), start.frames.colourer(backend))
    return origin, _Trainee(adam, xp.tile(point, (BATCH - _FRESH, 1)), history)


@compiled
def _unpack(backend: Backend, origin: _Origin, parameters: Array) -> Learned:
    """The law at `parameters`, which are in each frame's own units."""
    xp, start, (count, dim) = backend.xp, origin.law, origin.law.frames.centre.shape
    size = count * (dim + 1) * dim
    moves = xp.reshape(parameters[:size], (count, dim + 1, dim)) / math.sqrt(dim)
    logits = _LOGIT_SPEED * parameters[size : size + count + 3]
    stretch = xp.tril(moves[:, 1:], k=-1) + identity(backend, moves) * xp.exp(moves[:, 1:])
    shift = xp.sum(origin.colourer * moves[:, :1], axis=-1)
    log_masses = normalised(backend, start.log_masses + logits[:-4])
    shares = xp.exp(normalised(backend, start.log_shares + logits[-4:]))
    shares = backend.asarray(_LEAST_SHARES, shares) + (1 - sum(_LEAST_SHARES)) * shares
    frames = Frames(start.frames.centre + shift, stretch @ start.frames.whitener)
    return Learned(frames, log_masses, xp.log(shares), parameters[size + count + 3 :])


@compiled
def _with_neighbours(
    backend: Backend, points: Array, worst_points: Array, origin: _Origin, noise: Noise
) -> Array:
    xp = backend.xp
    widths = xp.linalg.vector_norm(origin.colourer[-1], axis=-1)
    widths = widths + 0.2 * xp.abs(worst_points - origin.law.point())
    offsets = scatter(noise, widths, BATCH - _FRESH, decades=(-2.0, 0.0))
    return xp.concat([points[:_FRESH], worst_points + offsets])


class _Lesson(NamedTuple):
    """A round's minibatches with their normalised log target, and what its pool revealed."""

    points: Array
    log_target: Array
    worst_points: Array
    cost: Array


@compiled
def _lesson(
    backend: Backend,
    noise: Noise,
    index: Array,
    pool: Trials,
    log_proposal: Array,
    samples: Array | None,
) -> _Lesson:
    xp, dim, covering = backend.xp, pool.points.shape[-1], index < _COVERING_ROUNDS
    log_evidence = backend.logsumexp(pool.log_ratio(backend)[:_FRESH]) - math.log(_FRESH)
    log_target = pool.log_target - log_evidence
    ratios = log_ratio(backend, log_target, log_proposal)
    # Covering fits a flattened target, to teach the flow the tails. Afterwards only the points
    # with a high ratio matter, however rare they are.
    flattened = log_ratio(backend, dim / (dim + 1) * log_target, pool.log_proposal)
    flattened = xp.concat([flattened[:_FRESH], xp.full_like(flattened[_FRESH:], -xp.inf)])
    log_weights = xp.where(covering, flattened, xp.where(ratios < 0, ratios, 0.0))
    uniform = xp.reshape(noise.uniform[1, : _STEPS * _MINIBATCH], (_STEPS, _MINIBATCH))
    rows = choose(backend, log_weights, uniform)
    points = pool.points[rows]
    if samples is not None:
        given = samples[choose(backend, xp.zeros_like(samples[:, 0]), uniform)]
        points = xp.where(covering, given, points)
    worst = choose(backend, _SHARPNESS / 2 * ratios, noise.uniform[2, _FRESH:])
    return _Lesson(points, log_target[rows], pool.points[worst], xp.exp(xp.max(ratios)))


@compiled
def _round(
    backend: Backend, origin: _Origin, trainee: _Trainee, index: Array, lesson: _Lesson
) -> _Trainee:
    def step(adam: _Adam, inputs: tuple[Array, ...]) -> tuple[_Adam, None]:
        time, *minibatch = inputs
        _, gradient = backend.value_and_grad(
            lambda p: _loss(backend, _unpack(backend, origin, p), index, *minibatch),
            adam.parameters,
        )
        return _descend(backend, adam, gradient, time), None

    times = index * _STEPS + backend.asarray(backend.xp.arange(1, _STEPS + 1), lesson.points)
    adam, _ = backend.scan(step, trainee.adam, (times, lesson.points, lesson.log_target))
    history = backend.put(trainee.history, index[None], lesson.cost[None])
    return _Trainee(adam, lesson.worst_points, history)


def _loss(backend: Backend, law: Learned, index: Array, points: Array, log_target: Array) -> Array:
    """Minus the flow's own log-likelihood while covering, then a soft maximum of the log ratio."""
    log_parts = law.log_parts(backend, points)
    ratios = log_target - law.mix(backend, points, log_parts)
    soft_bound = backend.logsumexp(_SHARPNESS * ratios) / _SHARPNESS
    return backend.xp.where(index < _COVERING_ROUNDS, -backend.xp.mean(log_parts[0]), soft_bound)


def _descend(backend: Backend, adam: _Adam, gradient: Array, time: Array) -> _Adam:
    """Adam with a clipped gradient, at a rate that warms up and then falls to 0."""
    xp = backend.xp
    gradient = xp.where(xp.isfinite(gradient), gradient, 0.0)
    gradient = gradient / (1 + xp.linalg.vector_norm(gradient))
    momentum = 0.9 * adam.momentum + 0.1 * gradient
    power = 0.99 * adam.power + 0.01 * gradient**2
    rate = _RATE * xp.tanh(time / _STEPS) * xp.cos(time * (math.pi / 2 / ROUNDS / _STEPS)) ** 2
    return _Adam(adam.parameters - rate * momentum / (xp.sqrt(power) + 1e-8), momentum, power)
