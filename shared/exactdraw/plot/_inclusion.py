"""The picture of a count-truncated law."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from exactdraw.plot._arrays import floats


def inclusion(distribution: Any, ax: Axes | None = None) -> Axes:
    """Plot each coin's inclusion probability beside its probability as an independent coin.

    The coins are ranked from the likeliest to the rarest.

    Args:
        distribution: A `TruncatedBernoulli` of either host, with a batch of one law at most.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import exactdraw_numpyro as ed
        >>> from exactdraw import plot
        >>> plot.inclusion(ed.NonZeroBernoulli([0.1, 0.2, 0.3])).get_ylabel()
        'probability of being on'
    """
    if not hasattr(distribution, "pairwise_mean"):
        raise ValueError(
            f"distribution must be a TruncatedBernoulli, but is a {type(distribution).__name__}."
        )
    if np.prod(distribution.batch_shape) != 1:
        raise ValueError(
            f"distribution has batch shape {tuple(distribution.batch_shape)}, but only one law "
            "can be plotted. Build it from one row of the parameters."
        )
    included = floats(distribution.mean).ravel()
    independent = floats(distribution.probs).ravel()
    order = np.argsort(-included, kind="stable")
    rank = np.arange(1, included.size + 1)

    ax = plt.subplots()[1] if ax is None else ax
    ax.fill_between(
        np.repeat(rank, 2) + np.tile([-0.5, 0.5], rank.size),
        np.repeat(included[order], 2),
        alpha=0.5,
        linewidth=0,
        label="given the count",
    )
    size = 6 if rank.size < 100 else 2
    ax.plot(rank, independent[order], "k.", markersize=size, label="independent")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="coin, by rank", ylabel="probability of being on", ylim=(0, 1.05))
    ax.legend()
    return ax
