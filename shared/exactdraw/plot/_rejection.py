"""The picture of a rejection run."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

_MOST_POINTS, _GRID = 2000, 300
# The contours of a bivariate normal at 2 and 4 standard deviations.
_LEVELS = (-8.0, -2.0)
_PROPOSAL, _ACCEPTED, _TARGET = "0.7", "tab:blue", "tab:red"


def rejection(draws: Any, ax: Axes | None = None) -> Axes:
    """Draw the target, the proposal and the accepted draws of a call to `rejection`.

    One dimension gives densities and a histogram, two give contours and points, and more give the
    points in the first two coordinates. If the proposal came from `learn_proposal`, an inset shows
    the proposals per draw over its training.

    Args:
        draws: The result of `rejection`.
        ax: The axes to draw on. The default is the current ones.

    Returns:
        The axes.
    """
    ax = ax or plt.gca()
    samples, batch = _floats(draws.samples), draws.last_batch
    if samples.ndim != 2 or not np.isfinite(samples).all():
        raise ValueError("draws must be the result of one successful call to rejection.")
    points = _floats(batch.points)
    low, high = np.quantile(samples, [0.001, 0.999], axis=0)
    low, high = low - 0.2 * (high - low), high + 0.2 * (high - low)
    seen = ((points >= low) & (points <= high))[:, :2].all(axis=1)
    if samples.shape[1] == 1:
        log_target = _floats(batch.log_target)[seen] - float(draws.log_evidence)
        _line(ax, samples[:, 0], points[seen, 0], log_target, _floats(batch.log_proposal)[seen])
    else:
        _points(ax, samples, points[seen])
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), ylabel="x[1]")
    if samples.shape[1] == 2:
        _contours(ax, draws, low, high)
    cost = int(draws.num_proposals) / len(samples)
    ax.set(xlabel="x[0]", title=f"{cost:.3g} proposals per draw")
    ax.legend(loc="lower right", markerscale=3)
    if (history := getattr(draws.proposal, "history", None)) is not None:
        _training(ax.inset_axes((0.38, 0.7, 0.28, 0.22)), _floats(history))
    return ax


def _floats(x: Any) -> np.ndarray:
    return np.asarray(x.tolist(), dtype=float)


def _line(
    ax: Axes, samples: np.ndarray, x: np.ndarray, log_target: np.ndarray, log_proposal: np.ndarray
) -> None:
    order, span = np.argsort(x), np.quantile(samples, [0.002, 0.998])
    bins = np.linspace(span[0], span[1], 81).tolist()
    ax.hist(samples, bins, density=True, color=_ACCEPTED, alpha=0.5, label="accepted")
    ax.plot(x[order], np.exp(log_proposal[order]), color=_PROPOSAL, label="proposal")
    ax.plot(x[order], np.exp(log_target[order]), color=_TARGET, label="target")
    ax.set(ylabel="density")


def _points(ax: Axes, samples: np.ndarray, points: np.ndarray) -> None:
    for x, color, label in ((points, _PROPOSAL, "proposal"), (samples, _ACCEPTED, "accepted")):
        ax.scatter(x[:_MOST_POINTS, 0], x[:_MOST_POINTS, 1], s=4, color=color, lw=0, label=label)


def _contours(ax: Axes, draws: Any, low: np.ndarray, high: np.ndarray) -> None:
    x, y = np.meshgrid(np.linspace(low[0], high[0], _GRID), np.linspace(low[1], high[1], _GRID))
    grid, like = np.column_stack([x.ravel(), y.ravel()]), draws.samples
    grid = like.new_tensor(grid) if hasattr(like, "new_tensor") else grid.astype(like.dtype)
    log_target = _floats(draws.log_density(grid)).reshape(x.shape)
    depth = np.fmax(log_target - np.nanmax(log_target), 10 * _LEVELS[0])
    ax.contour(x, y, depth, _LEVELS, colors=_TARGET, linewidths=0.6, linestyles="-")
    ax.plot([], [], color=_TARGET, lw=0.6, label="target")


def _training(ax: Axes, history: np.ndarray) -> None:
    ax.semilogy(np.arange(1, len(history) + 1), history, color=_ACCEPTED)
    ax.set_title("proposals per draw", fontsize="x-small")
    ax.set_xlabel("round of training", fontsize="x-small", labelpad=1)
    ax.set_ylim(1, max(10.0, 1.2 * float(history[np.isfinite(history)].max(initial=1))))
    ax.tick_params(labelsize="x-small")
