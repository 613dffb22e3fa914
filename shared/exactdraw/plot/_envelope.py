"""The picture of an adaptive rejection run."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from exactdraw.envelope.results import Draws
from exactdraw.plot._arrays import floats


def envelope(draws: Draws, ax: Axes | None = None) -> Axes:
    """Draw the target of `ars`, its hull, squeeze and tangent points, and a histogram of the draws.

    All are on the scale of the normalised density.

    Args:
        draws: The result of one call of `ars`.
        ax: The axes to draw on, or None for those of a new figure.

    Returns:
        The axes.

    >>> import jax
    >>> from exactdraw import plot
    >>> from exactdraw_numpyro import ars
    >>> plot.envelope(ars(jax.random.key(0), lambda x: -x * x / 2, 5000)).get_ylabel()
    'density'
    """
    if not isinstance(draws, Draws) or draws.samples.ndim != 1:
        raise ValueError("draws must be the result of one call of ars, not of arms or of a vmap.")
    bounds = draws.envelope
    samples = floats(draws.samples)
    points = floats(bounds.points)
    if not (np.isfinite(samples).all() and np.isfinite(points).all()):
        raise ValueError("These draws are NaN. Call ars outside jit to see what is wrong.")

    heights = floats(bounds.squeeze(points))
    low, high, log_total = _bulk(bounds.log_density, points, heights)
    margin = (high - low) / 20
    x = np.linspace(low - margin, high + margin, 1001)
    target, hull, squeeze = (
        np.exp(floats(curve(x)) - log_total)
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


def _bulk(
    log_density: Callable[[Any], Any], points: np.ndarray, heights: np.ndarray
) -> tuple[float, float, float]:
    """The two ends of the target's visible mass, and the log of its integral.

    The tangent `points` and their `heights` locate the mass, though an outer one may lie far off.
    """
    top = heights.max()
    central = points[heights > top - 10]
    reach = 10 * (np.ptp(central) or np.ptp(points))
    x = np.linspace(central[0] - reach, central[-1] + reach, 20_001)
    density = np.exp(floats(log_density(x)) - top)
    visible = x[density > density.max() / 2000]
    return visible[0], visible[-1], top + np.log(np.trapezoid(density, x))
