"""Train a learned mixture by Adam: first to cover the target, then to lower the bound itself.

Each round draws a batch from the broadened mixture, resamples minibatches from it, and takes one
step on each. While covering, the loss is minus the flow's log-likelihood. Afterwards it is a soft
maximum of the log ratio of target to proposal, which is the log of the proposals per draw.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from exactdraw.arrays import arange
from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import trials
from exactdraw.rejection.frames import Frames, identity
from exactdraw.rejection.learned import LearnedMixture, broadened, normalised
from exactdraw.rejection.noise import (
    BATCH,
    Noise,
    choose,
    choose_rows,
    draw_noise,
    multiscale_offsets,
)
from exactdraw.rejection.rounds import compiled, run_rounds
from exactdraw.rejection.trials import Target, Trials

ROUNDS = 24
ADAM_DECAYS = (0.9, 0.99)
"""How slowly Adam forgets the gradient and its square."""
_COVERING_ROUNDS = 8
_STEPS_PER_ROUND = 32
_MINIBATCH = 256
_LEARNING_RATE = 1e-2
# Mixture weights must move by whole nats, where the frames move by fractions of a width.
_LOGIT_SCALE = 4.0
_SOFT_MAXIMUM_POWER = 6.0
# However light the target seems, the heavy tails keep this much.
_LEAST_SHARES = (0.0, 0.03, 0.01, 0.01)
# So many points of a batch are fresh draws. The rest lie near the worst points of the last batch,
# and so climb the ratio into places that a draw would seldom reach.
_FRESH = BATCH * 7 // 8


class _Origin(NamedTuple):
    """The mixture from which the parameters are offsets, and the scales of its frames."""

    mixture: LearnedMixture
    scale: Array


class _TrainingState(NamedTuple):
    parameters: Array
    adam: Any
    worst_points: Array
    history: Array


class _RoundData(NamedTuple):
    """A round's minibatches, and what its batch revealed."""

    points: Array
    log_target: Array
    """Normalised by the batch's estimate of the integral."""
    worst_points: Array
    proposals_per_draw: Array


def train(
    be: Backend,
    key: Key,
    target: Target,
    start: LearnedMixture,
    samples: Array | None,
    on_round: Callable[[], object],
) -> tuple[LearnedMixture, Array]:
    """Train every part of a mixture.

    Args:
        be: The backend.
        key: A random key.
        target: The log density to propose for.
        start: A mixture whose elliptical components are fitted.
        samples: (n, d) draws from the target to cover, or None.
        on_round: Called once in each round.

    Returns:
        The mixture, and the estimated proposals per draw in each of the `ROUNDS`.
    """
    origin, state = _begin(be, start)

    def step(key: Key, index: Array, state: _TrainingState) -> _TrainingState:
        draw_key, noise_key = be.split(key)
        mixture = _mixture_at(be, origin, state.parameters)
        broad = broadened(be, mixture)
        noise = draw_noise(be, noise_key, mixture.centre())
        points, heavy = broad.draw(be, draw_key, BATCH)
        points = _with_neighbours(be, points, state.worst_points, origin, noise)
        batch = trials.try_points(be, target, broad, points, heavy)
        log_proposal = trials.log_proposal(be, mixture, points)
        on_round()
        data = _resample(be, noise, index, batch, log_proposal, samples)
        return _descend(be, origin, state, index, data)

    state = run_rounds(be, key, step, state, ROUNDS)
    return _mixture_at(be, origin, state.parameters), state.history


def _offset_sizes(mixture: LearnedMixture) -> tuple[int, int, int]:
    """The parameters of the frames, the masses and the shares. The flow's weights follow them."""
    count, dim = mixture.frames.centre.shape
    return count * (dim + 1) * dim, len(mixture.log_masses), len(mixture.log_shares)


@compiled
def _begin(be: Backend, start: LearnedMixture) -> tuple[_Origin, _TrainingState]:
    xp = be.xp
    zero = xp.zeros_like(start.flow[:1])
    # The flow begins with half of the mass, or the others would leave it nothing to learn from.
    log_masses = xp.concat([zero, start.log_masses[1:]])
    origin = _Origin(start._replace(log_masses=log_masses), start.frames.scale(be))
    parameters = xp.concat([xp.tile(zero, (sum(_offset_sizes(start)),)), start.flow])
    return origin, _TrainingState(
        parameters,
        adam=be.flows.adam_start(parameters),
        worst_points=xp.tile(start.centre(), (BATCH - _FRESH, 1)),
        history=xp.tile(zero, (ROUNDS,)),
    )


@compiled
def _mixture_at(be: Backend, origin: _Origin, parameters: Array) -> LearnedMixture:
    """The mixture at `parameters`, which move each frame in its own units."""
    xp = be.xp
    start = origin.mixture
    count, dim = start.frames.centre.shape
    edges = (0, *itertools.accumulate(_offset_sizes(start)), len(parameters))
    moves, mass_logits, share_logits, flow = (
        parameters[begin:end] for begin, end in itertools.pairwise(edges)
    )

    # For each frame, one row that shifts it and a matrix that stretches it.
    moves = moves.reshape((count, dim + 1, dim)) / math.sqrt(dim)
    shift = xp.sum(origin.scale * moves[:, :1], axis=-1)
    stretch = xp.tril(moves[:, 1:], k=-1) + identity(be, moves) * xp.exp(moves[:, 1:])
    frames = Frames(start.frames.centre + shift, stretch @ start.frames.whitener)

    log_masses = normalised(be, start.log_masses + _LOGIT_SCALE * mass_logits)
    shares = xp.exp(normalised(be, start.log_shares + _LOGIT_SCALE * share_logits))
    shares = be.asarray(_LEAST_SHARES, shares) + (1 - sum(_LEAST_SHARES)) * shares
    return LearnedMixture(frames, log_masses, xp.log(shares), flow)


@compiled
def _with_neighbours(
    be: Backend, points: Array, worst_points: Array, origin: _Origin, noise: Noise
) -> Array:
    """A batch of `points` whose last rows are replaced by neighbours of `worst_points`."""
    xp = be.xp
    widths = xp.linalg.vector_norm(origin.scale[-1], axis=-1)
    widths = widths + 0.2 * xp.abs(worst_points - origin.mixture.centre())
    offsets = multiscale_offsets(noise, widths, BATCH - _FRESH, decades=(-2.0, 0.0))
    return xp.concat([points[:_FRESH], worst_points + offsets])


@compiled
def _resample(
    be: Backend,
    noise: Noise,
    index: Array,
    batch: Trials,
    log_proposal: Array,
    samples: Array | None,
) -> _RoundData:
    """The data of round `index`. `batch` is from the broadened mixture, `log_proposal` is not."""
    xp = be.xp
    dim = batch.points.shape[-1]
    covering = index < _COVERING_ROUNDS
    log_evidence = be.logsumexp(batch.log_ratio(be)[:_FRESH]) - math.log(_FRESH)
    log_target = batch.log_target - log_evidence
    log_ratios = trials.log_ratio(be, log_target, log_proposal)

    # Covering fits a tempered target, to teach the flow the tails. Afterwards only the points
    # with a high ratio matter, however rare they are.
    tempered = trials.log_ratio(be, dim / (dim + 1) * log_target, batch.log_proposal)
    tempered = xp.where(arange(be, BATCH, tempered) < _FRESH, tempered, -xp.inf)
    log_weights = xp.where(covering, tempered, xp.where(log_ratios < 0, log_ratios, 0.0))

    uniform = noise.tail[: _STEPS_PER_ROUND * _MINIBATCH].reshape((_STEPS_PER_ROUND, _MINIBATCH))
    rows = choose(be, log_weights, uniform)
    points = batch.points[rows]
    if samples is not None:
        points = xp.where(covering, choose_rows(be, samples, uniform), points)
    worst = choose(be, _SOFT_MAXIMUM_POWER / 2 * log_ratios, noise.component[_FRESH:])
    return _RoundData(points, log_target[rows], batch.points[worst], xp.exp(xp.max(log_ratios)))


@compiled
def _descend(
    be: Backend, origin: _Origin, state: _TrainingState, index: Array, data: _RoundData
) -> _TrainingState:
    """One step of Adam on each minibatch of round `index`."""
    xp = be.xp

    def step(state: _TrainingState, minibatch: tuple[Array, ...]) -> tuple[_TrainingState, None]:
        rate, points, log_target = minibatch

        def loss(parameters: Array) -> Array:
            return _loss(be, _mixture_at(be, origin, parameters), index, points, log_target)

        _, gradient = be.value_and_grad(loss, state.parameters)
        gradient = xp.where(xp.isfinite(gradient), gradient, 0.0)
        gradient = gradient / (1 + xp.linalg.vector_norm(gradient))
        parameters, adam = be.flows.adam_step(state.parameters, state.adam, gradient, rate)
        return state._replace(parameters=parameters, adam=adam), None

    # The rate warms up over a round, and then falls to 0 as a cosine.
    steps = be.asarray(arange(be, _STEPS_PER_ROUND, data.points) + 1, data.points)
    time = index + steps / _STEPS_PER_ROUND
    rates = _LEARNING_RATE * xp.tanh(time) * xp.cos(math.pi / 2 * time / ROUNDS) ** 2

    state, _ = be.scan(step, state, (rates, data.points, data.log_target))
    history = be.put(state.history, index[None], data.proposals_per_draw[None])
    return state._replace(worst_points=data.worst_points, history=history)


def _loss(
    be: Backend, mixture: LearnedMixture, index: Array, points: Array, log_target: Array
) -> Array:
    log_components = mixture.log_components(be, points)
    flow_log_likelihood = be.xp.mean(log_components[0])
    log_ratios = log_target - mixture.mix(be, points, log_components)
    soft_maximum = be.logsumexp(_SOFT_MAXIMUM_POWER * log_ratios) / _SOFT_MAXIMUM_POWER
    return be.xp.where(index < _COVERING_ROUNDS, -flow_log_likelihood, soft_maximum)
