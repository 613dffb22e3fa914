"""Fitting the quadratic that stands for the likelihood of some effects, by secants of its slope."""

from collections.abc import Callable

import numpy as np

from exactdraw.gibbs.standardisation import Effects, Surrogate
from exactdraw.model import structure
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.model import Model

_MOST_COLOURS = 64
# The least precision, in units of the effects' own variance. It keeps an improper prior usable.
_FLOOR = 1e-3


def uninformed(effects: Effects, centre: np.ndarray, leading: np.ndarray) -> Surrogate:
    """A surrogate that leaves the effects standardised by their prior alone."""
    spread = centre.var() + centre.mean() ** 2 + 1e-30
    precision = _blocks(effects, np.full(effects.size, _FLOOR / spread))
    return Surrogate(centre, 0 * centre, precision, leading, np.zeros((len(leading), effects.size)))


def colours_of(model: Model, effects: Effects) -> np.ndarray:
    """Groups of effects that can be probed at once, as the likelihood hardly joins them."""
    coordinates = Coordinates(model, effects.names)
    terms = [term for term in coordinates.terms if term not in effects.prior_terms]
    graph = structure.neighbours([coordinates.incidence[term] for term in terms], effects.size)
    return structure.colouring(graph, effects.size) % _MOST_COLOURS


def fit(
    rng: np.random.Generator,
    effects: Effects,
    colours: np.ndarray,
    slope_at: Callable[[np.ndarray, np.ndarray], np.ndarray],
    around: tuple[np.ndarray, np.ndarray],
    widths: tuple[np.ndarray, np.ndarray],
) -> Surrogate | None:
    """The surrogate, or None if the slopes are not finite.

    Args:
        rng: for the signs of the probes.
        effects: the group.
        colours: from `colours_of`.
        slope_at: the gradient of the log likelihood, given the effects and the leading coordinates.
        around: the values of both at which to fit.
        widths: how far from there to probe each.
    """
    centre, leading = around
    steps = widths[0] * rng.choice([-1, 1], effects.size)
    falls = []
    slope = np.zeros(effects.size)
    for colour in range(colours.max() + 1):
        step = np.where(colours == colour, steps, 0.0)
        left, right = slope_at(centre - step, leading), slope_at(centre + step, leading)
        falls.append((left - right) / 2)
        slope += np.where(colours == colour, (left + right) / 2, 0.0)
    cross = np.zeros((len(leading), effects.size))
    for row, step in enumerate(np.diag(widths[1])):
        left, right = slope_at(centre, leading - step), slope_at(centre, leading + step)
        cross[row] = np.nan_to_num((right - left) / (2 * widths[1][row]), posinf=0, neginf=0)

    cells = effects.cells.layout.cells
    rows, columns = cells[..., None], cells[..., None, :]
    # In units of the widths, where it is safe to compare and to clip.
    blocks = np.array(falls)[colours[columns], rows] * widths[0][rows] * np.sign(steps)[columns]
    is_measured = (
        (rows >= 0) & (columns >= 0) & ((rows == columns) | (colours[rows] != colours[columns]))
    )
    blocks = np.where(is_measured, blocks, 0.0)
    if not (np.isfinite(blocks).all() and np.isfinite(slope).all()):
        return None
    curvatures, axes = np.linalg.eigh((blocks + blocks.mT) / 2)
    blocks = axes * np.maximum(curvatures, _FLOOR)[..., None, :] @ axes.mT
    precision = np.where(
        (rows >= 0) & (columns >= 0), blocks / widths[0][rows] / widths[0][columns], 0.0
    )
    return Surrogate(centre, slope, precision, leading, cross)


def _blocks(effects: Effects, diagonal: np.ndarray) -> np.ndarray:
    cells = effects.cells.layout.cells
    return np.where(cells >= 0, diagonal[cells], 0.0)[..., None] * np.eye(cells.shape[-1])
