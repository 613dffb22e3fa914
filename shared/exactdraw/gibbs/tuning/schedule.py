"""How many independent proposals and trajectories a sweep makes, chosen by counted work.

An independence chain stays at a point for as long as its importance weight keeps it there. So an
importance sample predicts the chain's autocorrelation time, including the rare long stays in a tail
that a short run would not show.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from exactdraw.gibbs.tuning.numpy_backend import NUMPY
from exactdraw.gibbs.tuning.proposal import Sample

_BATCHES = (1, 2, 3, 4, 6, 8, 12, 16)
_PERIODS = (1, 2, 4, 16)
# A thousand draws should be worth at least this many times fewer.
_LONGEST_TIME = 2.5
# Proposals reach every region that matters if they would mix this well with no trajectories.
_SELF_SUFFICIENT = 10.0
# Trajectories are tuned to the bulk, and are taken to leave a tail only this well.
_ESCAPE = 0.25


class Costs(NamedTuple):
    """In evaluations of the density."""

    sweep: float
    """What every sweep pays, such as the redraw."""
    batch: float
    trajectory: float


class Schedule(NamedTuple):
    batches: int
    trajectories: int
    period: int
    time: float
    """The autocorrelation time in sweeps, for the slowest coordinate."""
    cost: float
    reports_divergences: bool

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: first a short enough time, and then the work for an effective draw."""
        return max(self.time, _LONGEST_TIME), self.cost * self.time


def trajectories_alone(costs: Costs, trajectories: int, correlation: float) -> Schedule:
    correlation = min(max(correlation, 0.1), 0.999)
    time = (1 + correlation) / (1 - correlation)
    return Schedule(0, trajectories, 1, time, costs.sweep + trajectories * costs.trajectory, True)


def with_proposals(
    rng: np.random.Generator, proposal: Any, sample: Sample, tries: int, costs: Costs, escape: float
) -> Schedule:
    """The best schedule, if one trajectory leaves a point in the bulk with the chance `escape`."""
    log_proposal = proposal.log_prob(NUMPY, sample.points)
    ratios = np.exp(sample.log_density - log_proposal - np.max(sample.log_density - log_proposal))
    tried = rng.choice(ratios, (400, tries), p=softmax(log_proposal - sample.log_source))
    total = tried.sum(axis=1, keepdims=True) + 1e-300
    grid = np.geomspace(1e-8, 1, 50)
    chances = [
        np.mean(np.sum(tried / total * np.minimum(total / (total - tried + r), 1), 1)) for r in grid
    ]
    stays = 1 - np.clip(np.interp(ratios, grid, chances), 1e-9, 1)

    # Each coordinate's variance, and that of its distance from the centre, shared among the points.
    weights = sample.weights[:, None]
    standard = _standardised(sample.points, weights)
    shares = weights * np.hstack([standard, _standardised(np.abs(standard), weights)]) ** 2
    shares = shares / shares.sum(axis=0)

    def time(batches: int, leaves: float) -> float:
        return float(np.max((2 / (1 - stays**batches * (1 - leaves)) - 1) @ shares))

    options = [
        Schedule(
            batches,
            1,
            period,
            time(batches, _ESCAPE * escape / period),
            costs.sweep + batches * costs.batch + costs.trajectory / period,
            time(batches, 0) > _SELF_SUFFICIENT,
        )
        for batches, period in product(_BATCHES, _PERIODS)
    ]
    return min(options, key=lambda option: option.rank)


def _standardised(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = x - np.sum(weights * x, axis=0)
    return np.clip(centred / np.sqrt(np.sum(weights * centred**2, axis=0) + 1e-300), -4, 4)
