"""The picture of a rejection run."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from exactdraw.plot._arrays import floats
from exactdraw.rejection.sampler import Draws

_MOST_POINTS = 2000
_GRID_POINTS = 300
# The contours of a bivariate normal at 4 and 2 standard deviations.
_LEVELS = (-8.0, -2.0)
_PROPOSAL_COLOUR = "0.7"
_ACCEPTED_COLOUR = "tab:blue"
_TARGET_COLOUR = "tab:red"


def rejection(draws: Draws, ax: Axes | None = None) -> Axes:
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
    if not isinstance(draws, Draws) or draws.samples.ndim != 2:
        raise ValueError("draws must be the result of one call of rejection, not of a vmap.")
    samples = floats(draws.samples)
    if not np.isfinite(samples).all():
        raise ValueError("These draws are NaN. Call rejection outside jit to see what is wrong.")

    low, high = np.quantile(samples, [0.001, 0.999], axis=0)
    margin = 0.2 * (high - low)
    low, high = low - margin, high + margin
    proposed = floats(draws.last_batch.points)
    in_view = ((proposed >= low) & (proposed <= high))[:, :2].all(axis=1)

    ax = plt.gca() if ax is None else ax
    dim = samples.shape[1]
    if dim == 1:
        _histogram(ax, samples[:, 0])
        _densities(ax, draws, in_view)
    else:
        _scatter(ax, proposed[in_view], _PROPOSAL_COLOUR, "proposal")
        _scatter(ax, samples, _ACCEPTED_COLOUR, "accepted")
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), ylabel="x[1]")
    if dim == 2:
        _contours(ax, draws, low, high)
    proposals_per_draw = int(draws.num_proposals) / len(samples)
    ax.set(xlabel="x[0]", title=f"{proposals_per_draw:.3g} proposals per draw")
    ax.legend(loc="lower right", markerscale=3)

    history = getattr(draws.proposal, "history", None)
    if history is not None:
        _training(ax.inset_axes((0.38, 0.7, 0.28, 0.22)), floats(history))
    return ax


def _histogram(ax: Axes, samples: np.ndarray) -> None:
    low, high = np.quantile(samples, [0.002, 0.998])
    style: dict[str, Any] = {"color": _ACCEPTED_COLOUR, "alpha": 0.5, "label": "accepted"}
    ax.hist(samples, bins=80, range=(low, high), density=True, **style)


def _densities(ax: Axes, draws: Draws, in_view: np.ndarray) -> None:
    """The proposal and the normalised target, through the last proposed points."""
    batch = draws.last_batch
    x = floats(batch.points)[in_view, 0]
    proposal = np.exp(floats(batch.log_proposal)[in_view])
    target = np.exp(floats(batch.log_target)[in_view] - float(draws.log_evidence))
    order = np.argsort(x)
    ax.plot(x[order], proposal[order], color=_PROPOSAL_COLOUR, label="proposal")
    ax.plot(x[order], target[order], color=_TARGET_COLOUR, label="target")
    ax.set(ylabel="density")


def _scatter(ax: Axes, points: np.ndarray, colour: str, label: str) -> None:
    x, y = points[:_MOST_POINTS, :2].T
    ax.scatter(x, y, s=4, color=colour, linewidth=0, label=label)


def _contours(ax: Axes, draws: Draws, low: np.ndarray, high: np.ndarray) -> None:
    """The target's contours within the box from `low` to `high`."""
    x, y = np.meshgrid(*np.linspace(low, high, _GRID_POINTS).T)
    grid: Any = np.column_stack([x.ravel(), y.ravel()])
    like = draws.samples
    grid = like.new_tensor(grid) if hasattr(like, "new_tensor") else grid.astype(like.dtype)
    log_target = floats(draws.log_density(grid)).reshape(x.shape)
    # A finite floor, so that the edge of the support gets a contour too.
    depth = np.fmax(log_target - np.nanmax(log_target), 10 * _LEVELS[0])
    ax.contour(x, y, depth, _LEVELS, colors=_TARGET_COLOUR, linewidths=0.6, linestyles="-")
    ax.plot([], [], color=_TARGET_COLOUR, linewidth=0.6, label="target")


def _training(ax: Axes, history: np.ndarray) -> None:
    """The proposals per draw in each round."""
    highest = history[np.isfinite(history)].max(initial=1)
    ax.semilogy(np.arange(1, len(history) + 1), history, color=_ACCEPTED_COLOUR)
    ax.set_title("proposals per draw", fontsize="x-small")
    ax.set_xlabel("round of training", fontsize="x-small", labelpad=1)
    ax.set_ylim(1, max(10.0, 1.2 * highest))
    ax.tick_params(labelsize="x-small")
