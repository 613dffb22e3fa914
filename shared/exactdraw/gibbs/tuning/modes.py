"""Finding the modes of a block and their shapes, whatever the units of its coordinates."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

ValueAndGrad = Callable[[np.ndarray], tuple[float, np.ndarray]]

_CLIMB_STEPS = 200
_NEWTON_STEPS = 6
_WIDTH_STEPS = 12
# No direction is taken to be more than this many times as wide as the conditionals are.
_MOST_STRETCH = 300.0
MOST_MODES = 8
# A mode whose mass is this many nats below the largest does not matter.
_NEGLIGIBLE = 15.0


class Mode(NamedTuple):
    """A normal approximation around a peak."""

    centre: np.ndarray
    height: float
    widths: np.ndarray
    """The standard deviation of each coordinate given the others."""
    mixing: np.ndarray
    """The symmetric root of the covariance of the dense coordinates, in units of their widths."""

    @property
    def log_mass(self) -> float:
        return self.height + np.log(self.widths).sum() + np.linalg.slogdet(self.mixing)[1]

    @property
    def covariance(self) -> np.ndarray:
        root = self.widths[:, None] * self.mixing
        return root @ root.T


def climb(fn: ValueAndGrad, point: np.ndarray) -> tuple[np.ndarray, float]:
    """A point near a peak and its height, by resilient propagation (Riedmiller and Braun 1993).

    Each coordinate has a step of its own, which doubles or halves, so no unit is assumed.
    """
    height, gradient = fn(point)
    steps = 0.1 * np.where(point == 0, 1.0, np.abs(point))
    heights = [height]
    for _ in range(_CLIMB_STEPS):
        tried = point + steps * np.sign(gradient)
        new_height, new_gradient = fn(tried)
        overshot = new_gradient * gradient < 0
        if new_height >= height and np.isfinite(new_height):
            steps = steps * np.where(overshot, 0.5, np.where(gradient == 0, 1.0, 1.7))
            point, height, gradient = tried, new_height, new_gradient
        else:
            is_known = np.isfinite(new_height) and overshot.any()
            steps = steps * (np.where(overshot, 0.35, 0.9) if is_known else 0.35)
        heights.append(height)
        if len(heights) > 30 and height - heights[-20] < 0.1:
            break
    return point, height


def settle(
    rng: np.random.Generator, fn: ValueAndGrad, point: np.ndarray, effects: np.ndarray
) -> tuple[np.ndarray, float]:
    """`climb` for a hierarchy, whose joint peak lies where the scale of its `effects` is zero.

    The effects climb alone and are then scattered, before the other coordinates climb.
    """
    is_effect = np.isin(np.arange(len(point)), effects)

    def only(flags: np.ndarray, point: np.ndarray) -> tuple[float, np.ndarray]:
        height, gradient = fn(point)
        return height, np.where(flags, gradient, 0.0)

    point, _ = climb(partial(only, is_effect), point)
    widths, _ = _secant(fn, point, effects, np.ones(len(effects)))
    scattered = point.copy()
    scattered[effects] += widths * rng.standard_normal(len(effects))
    return climb(partial(only, ~is_effect), scattered if np.isfinite(fn(scattered)[0]) else point)


def shape(fn: ValueAndGrad, point: np.ndarray, dense: np.ndarray, polish: bool) -> Mode:
    """The normal that matches the slopes one width from `point`, after Newton steps if `polish`."""
    rest = np.setdiff1d(np.arange(len(point)), dense)
    widths = np.where(point == 0, 1.0, np.clip(np.abs(point) / 100, 0, None))
    widths[rest] = 1.0
    for _ in range(_NEWTON_STEPS if polish else 1):
        height, gradient = fn(point)
        widths[rest] = _secant(fn, point, rest, widths[rest])[0]
        precision = np.zeros((len(dense), len(dense)))
        for row, place in enumerate(dense):
            (widths[place],), change = _secant(fn, point, [place], widths[[place]])
            precision[row] = change[dense]
        precision *= widths[dense]
        np.fill_diagonal(precision, 1.0)
        curvatures, axes = np.linalg.eigh(np.clip(precision + precision.T, -2, 2) / 2)
        # A secant that is not convex shows only that the density is far from normal.
        least = max(_MOST_STRETCH**-2, -curvatures.min(initial=0))
        mixing = axes / np.sqrt(np.maximum(np.abs(curvatures), least)) @ axes.T
        pull = mixing @ (widths * gradient)[dense]
        if not polish or pull @ pull < 0.5:
            break
        newton = np.zeros_like(point)
        newton[dense] = widths[dense] * (mixing @ pull)
        tries = (point + newton / 4**k for k in range(5))
        better = next((tried for tried in tries if fn(tried)[0] > height), None)
        if better is None:
            break
        point = better
    return Mode(point, fn(point)[0], widths, mixing)


def _secant(
    fn: ValueAndGrad, point: np.ndarray, places: Sequence[int] | np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Widths over which the slopes at `places` fall by 1, and the fall of every slope over them."""
    change = np.zeros_like(point)
    signs = np.where(np.arange(len(places)) % 3, -1.0, 1.0)
    for _ in range(_WIDTH_STEPS if len(places) else 0):
        step = np.zeros_like(point)
        step[places] = signs * widths
        (left_height, left), (right_height, right) = fn(point - step), fn(point + step)
        if not np.isfinite(left_height + right_height):
            widths = widths / 4
            continue
        change = (left - right) / 2
        fall = np.abs(change[places]) * widths
        factor = np.clip(1 / np.sqrt(fall + 1e-300), 1 / 30, 30)
        # Many coordinates at once disturb each other, so they share one factor.
        factor = np.median(factor) if len(places) > 1 else factor
        widths = widths * factor
        change = change * factor
        if np.all(np.abs(np.log(factor)) < 0.7):
            break
    return widths, change


def search(fn: ValueAndGrad, starts: Iterable[np.ndarray], least: int) -> list[Mode]:
    """The modes that matter among those that climbs from `starts` reach, the heaviest first.

    If the `least` first starts all lead to one mode, the others are not tried.
    """
    modes: list[Mode] = []
    for number, start in enumerate(starts):
        if number >= least and len(modes) == 1:
            break
        point, height = climb(fn, start)
        if not np.isfinite(height) or any(_is_same_hill(fn, point, height, m) for m in modes):
            continue
        mode = shape(fn, point, np.arange(len(point)), polish=True)
        if not any(_is_same_hill(fn, mode.centre, mode.height, other) for other in modes):
            modes.append(mode)
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes[:MOST_MODES] if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]


def _is_same_hill(fn: ValueAndGrad, point: np.ndarray, height: float, mode: Mode) -> bool:
    """Whether no valley lies between `point` and the mode."""
    if height > mode.height + 3:
        return False
    between = (point + share * (mode.centre - point) for share in (0.5, 0.2, 0.8, 0.05, 0.95))
    return all(fn(x)[0] > min(height, mode.height) - 0.5 for x in between)
