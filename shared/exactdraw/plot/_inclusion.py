"""The picture of a count-truncated law."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes


def inclusion(distribution: Any, ax: Axes | None = None) -> Axes:
    """Plot each coin's inclusion probability beside its probability as an independent coin.

    The coins are ranked from the likeliest to the rarest.

    Args:
        distribution: A `TruncatedBernoulli` of either host, with a batch of one law at most.
        ax: The axes to draw on. By default, those of a new figure.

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
    included, alone = (np.ravel(x.tolist()) for x in (distribution.mean, distribution.probs))
    order, rank = np.argsort(-included, kind="stable"), np.arange(1, included.size + 1)
    ax = plt.subplots()[1] if ax is None else ax
    ax.fill_between(
        np.repeat(rank, 2) + np.tile([-0.5, 0.5], rank.size),
        np.repeat(included[order], 2),
        alpha=0.5,
        linewidth=0,
        label="given the count",
    )
    ax.plot(rank, alone[order], "k.", markersize=6 if rank.size < 100 else 2, label="independent")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="coin, by rank", ylabel="probability of being on", ylim=(0, 1.05))
    ax.legend()
    return ax
