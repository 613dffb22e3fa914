"""The picture of an adaptive rejection run."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from exactdraw.envelope.results import Draws


def envelope(draws: Draws, ax: Axes | None = None) -> Axes:
    """Draw the target of `ars`, its hull, squeeze and tangent points, and a histogram of the draws.

    All are on the scale of the normalised density.

    Args:
        draws: The result of one call of `ars`.
        ax: The axes to draw on, or None for those of a new figure.

    >>> import jax
    >>> from exactdraw import plot
    >>> from exactdraw_numpyro import ars
    >>> plot.envelope(ars(jax.random.key(0), lambda x: -x * x / 2, 5000)).get_ylabel()
    'density'
    """
    if not isinstance(draws, Draws) or draws.samples.ndim != 1:
        raise ValueError("draws must be the result of one call of ars, not of arms or of a vmap.")
    bounds, numpy = draws.envelope, draws.envelope.backend.to_numpy
    samples, points = numpy(draws.samples), numpy(bounds.points)
    if not (np.isfinite(samples).all() and np.isfinite(points).all()):
        raise ValueError("These draws are NaN. Call ars outside jit to see what is wrong.")

    # The mass fixes the view, as an outer tangent point may lie very far away.
    heights = numpy(bounds.squeeze(points))
    heavy = points[heights > heights.max() - 10]
    reach = 10 * (np.ptp(heavy) or np.ptp(points))
    x = np.linspace(heavy[0] - reach, heavy[-1] + reach, 20_001)
    density = np.exp(numpy(bounds.log_density(x)) - heights.max())
    log_total = heights.max() + np.log(np.trapezoid(density, x))
    low, high = x[density > density.max() / 2000][[0, -1]]
    x = np.linspace(low - (high - low) / 20, high + (high - low) / 20, 1001)
    target, hull, squeeze = (
        np.exp(numpy(curve(x)) - log_total)
        for curve in (bounds.log_density, bounds.upper, bounds.squeeze)
    )

    ax = plt.subplots()[1] if ax is None else ax
    if len(samples):
        bins = int(np.clip(np.sqrt(len(samples)), 10, 60))
        ax.hist(samples, bins, range=(low, high), density=True, color="0.85", label="draws")
    ax.plot(x, hull, color="C3", label="hull")
    ax.plot(x, squeeze, color="C0", label="squeeze")
    ax.plot(x, target, color="black", linestyle="--", linewidth=1, label="target")
    ax.plot(points, np.exp(heights - log_total), "o", color="C3", ms=4, label="tangent points")
    ax.set(xlim=(x[0], x[-1]), ylim=(0, 1.5 * target.max()), xlabel="x", ylabel="density")
    ax.legend(frameon=False)
    return ax
