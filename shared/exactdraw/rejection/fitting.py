"""`learn_proposal`, for either host: search for modes, fit the components, train, and check."""

import math
from collections.abc import Callable
from typing import Any

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import checks, components, search, training
from exactdraw.rejection.climb import Peaks
from exactdraw.rejection.learned import COMPONENT_FRAMES, LearnedMixture
from exactdraw.rejection.rounds import compiled, progress_bar
from exactdraw.rejection.trials import Target, Trials, propose, stage_target

# One point that carries this much of a batch's weight shows that training has failed.
_MOST_WEIGHT = 0.2
# The dtype's spacing at a component, in its own widths.
_COARSEST_SPACING = 0.25


def learn_proposal(
    be: Backend,
    key: Key,
    log_density: Callable[[Array], Array],
    init: Any,
    samples: Any,
    show_progress: bool,
) -> tuple[LearnedMixture, Array]:
    """A proposal for `log_density`. The adapters describe the arguments.

    Returns:
        The mixture, which is NaN if a check fails under tracing, and the estimated proposals per
        draw in each round of training.
    """
    init = be.stop_gradient(be.as_float(init))
    checks.init_shape(init)
    valid = checks.finite(be, "init", init)
    if samples is not None:
        samples = be.stop_gradient(be.asarray(samples, init))
        checks.samples_shape(samples, len(init))
        valid = valid & checks.finite(be, "samples", samples)

    target = stage_target(be, log_density, init)
    search_key, fit_key, check_key = be.split(key, 3)
    with progress_bar("learn_proposal", training.ROUNDS, show_progress) as bar:
        peaks = search.find_peaks(be, search_key, target, init, samples)
        valid = valid & checks.peaked(be, peaks.heights, init)
        mixture, history = fit(be, fit_key, target, peaks, samples, bar.update)

    batch = propose(be, check_key, target, mixture)
    valid = valid & checks.defined(be, batch) & _check_fit(be, mixture, batch, peaks)
    centre = be.xp.where(valid, mixture.frames.centre, be.xp.nan)
    return mixture._replace(frames=mixture.frames._replace(centre=centre)), history


def fit(
    be: Backend,
    key: Key,
    target: Target,
    peaks: Peaks,
    samples: Array | None = None,
    on_round: Callable[[], object] = lambda: None,
) -> tuple[LearnedMixture, Array]:
    """A mixture fitted to a target with these `peaks`, and the history of its training."""
    place_key, fit_key, train_key = be.split(key, 3)
    mixture = components.place(be, place_key, target, peaks)
    mixture = components.fit(be, fit_key, target, mixture, samples)
    return training.train(be, train_key, target, mixture, samples, on_round)


def _check_fit(be: Backend, mixture: LearnedMixture, batch: Trials, peaks: Peaks) -> Array:
    fitted, wide_enough = _diagnose(be, mixture, batch)
    return (
        checks.require(be, fitted, lambda: checks.UNFITTED)
        & checks.require(be, wide_enough, lambda: checks.too_narrow(batch.points.dtype))
        & checks.precise(be, be.xp.max(peaks.heights))
    )


@compiled
def _diagnose(be: Backend, mixture: LearnedMixture, batch: Trials) -> tuple[Array, Array]:
    """Whether the weights are spread, and whether the components are wider than the spacing."""
    xp = be.xp
    log_weights = batch.log_ratio(be)
    fitted = xp.max(log_weights) - be.logsumexp(log_weights) < math.log(_MOST_WEIGHT)

    frames = mixture.frames.part(COMPONENT_FRAMES)
    spacing = xp.finfo(log_weights.dtype).eps * xp.abs(frames.centre)
    whitened_spacing = spacing * xp.linalg.vector_norm(frames.whitener, axis=-2)
    narrow = xp.any(whitened_spacing > _COARSEST_SPACING, axis=-1)
    narrow_mass = xp.sum(xp.where(narrow, xp.exp(mixture.log_masses), 0.0))
    return fitted, narrow_mass < _MOST_WEIGHT
