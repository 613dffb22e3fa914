"""`learn_proposal`, for either host."""

import math
from collections.abc import Callable
from typing import Any

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import checks, search, training
from exactdraw.rejection.learned import BODY, Learned
from exactdraw.rejection.loops import compiled, progress_bar
from exactdraw.rejection.trials import Target, Trials, propose, stage_target

_LEAST_SAMPLES_PER_DIMENSION = 20
# One point that carries this much of a batch's weight shows that training has failed.
_MOST_WEIGHT = 0.2
_COARSEST_GRID = 0.25


def learn_proposal(
    backend: Backend,
    key: Key,
    log_density: Callable[[Array], Array],
    init: Any,
    samples: Any,
    show_progress: bool,
) -> tuple[Learned, Array]:
    """A checked proposal, which is NaN if a check fails under tracing, and its history."""
    init = backend.stop_gradient(backend.as_float(init))
    if init.ndim != 1:
        raise ValueError(
            f"init must be one point of shape (d,), but has shape {tuple(init.shape)}."
        )
    checks.dimension("init", init.shape[0])
    sound = checks.finite(backend, "init", init)
    if samples is not None:
        samples = backend.stop_gradient(backend.asarray(samples, init))
        _check_shape(samples, init.shape[0])
        sound = sound & checks.finite(backend, "samples", samples)
    target = stage_target(backend, log_density, init)
    search_key, fit_key, check_key = backend.split(key, 3)
    with progress_bar("learn_proposal", training.ROUNDS, show_progress) as bar:
        peaks, heights = search.find_peaks(backend, search_key, target, init, samples)
        sound = sound & checks.peaked(backend, heights, init)
        law, history = fit(backend, fit_key, target, peaks, heights, samples, bar.update)
    batch = propose(backend, check_key, target, law)
    sound = sound & checks.defined(backend, batch) & _check_fit(backend, law, batch, heights)
    return _unless_failed(backend, law, sound), history


def fit(
    backend: Backend,
    key: Key,
    target: Target,
    peaks: Array,
    heights: Array,
    samples: Array | None = None,
    on_round: Callable[[], object] = lambda: None,
) -> tuple[Learned, Array]:
    """The schedule: bumps on the peaks, then their fit, then the flow and the bound."""
    seed_key, bump_key, train_key = backend.split(key, 3)
    law = search.seed_bumps(backend, seed_key, target, peaks, heights)
    law = search.fit_bumps(backend, bump_key, target, law, samples)
    return training.train(backend, train_key, target, law, samples, on_round)


def _check_shape(samples: Array, dim: int) -> None:
    least = _LEAST_SAMPLES_PER_DIMENSION * dim
    if samples.ndim != 2 or samples.shape[1] != dim or samples.shape[0] < least:
        raise ValueError(
            f"samples must have shape (n, {dim}) with n at least {least}, but has shape "
            f"{tuple(samples.shape)}. Leave it out to train from log_density alone."
        )


def _check_fit(backend: Backend, law: Learned, batch: Trials, heights: Array) -> Array:
    fitted, resolved = _diagnose(backend, law, batch)
    fitted = checks.require(backend, fitted, lambda: checks.UNFITTED)
    resolved = checks.require(backend, resolved, lambda: checks.too_narrow(heights.dtype))
    return fitted & resolved & checks.resolved(backend, backend.xp.max(heights))


@compiled
def _diagnose(backend: Backend, law: Learned, batch: Trials) -> tuple[Array, Array]:
    """Whether the weights are spread, and whether the dtype's grid is finer than the law."""
    xp, log_ratio, body = backend.xp, batch.log_ratio(backend), law.frames.part(BODY)
    fitted = xp.max(log_ratio) - backend.logsumexp(log_ratio) < math.log(_MOST_WEIGHT)
    grid = xp.finfo(log_ratio.dtype).eps * xp.abs(body.centre)
    coarse = xp.any(grid * xp.linalg.vector_norm(body.whitener, axis=-2) > _COARSEST_GRID, axis=-1)
    return fitted, xp.sum(xp.where(coarse, xp.exp(law.log_masses), 0.0)) < _MOST_WEIGHT


def _unless_failed(backend: Backend, law: Learned, sound: Array) -> Learned:
    centre = backend.xp.where(sound, law.frames.centre, backend.xp.nan)
    return law._replace(frames=law.frames._replace(centre=centre))
