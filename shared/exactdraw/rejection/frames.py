"""Affine frames that whiten a cloud of points, and how they are fitted.

A fit is expectation-maximisation for a Student t (Lange, Little and Taylor 1989), on importance
weights that are clipped (Koblents and Miguez 2015).
"""

from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend

_DEGREES_OF_FREEDOM = 8.0
_FIT_STEPS = 4
_RIDGE = 1e-5


class Frames(NamedTuple):
    """K maps z = whitener (x - centre)."""

    centre: Array
    """(K, d) locations."""
    whitener: Array
    """(K, d, d) lower triangular matrices."""

    def part(self, index: slice) -> "Frames":
        """Some of the frames."""
        return Frames(self.centre[index], self.whitener[index])

    def whiten(self, points: Array) -> Array:
        """The (K, n, d) images of (n, d) points."""
        return (points - self.centre[:, None]) @ self.whitener.mT

    def colour(self, be: Backend, images: Array, index: Array) -> Array:
        """The points behind (n, d) images, each in the frame that `index` gives it."""
        offsets = be.xp.sum(self.scale(be)[index] * images[:, None], axis=-1)
        return self.centre[index] + offsets

    def log_jacobian(self, be: Backend) -> Array:
        """The (K,) log determinants of the whiteners."""
        xp = be.xp
        return xp.sum(xp.log(xp.linalg.diagonal(self.whitener)), axis=-1)

    def scale(self, be: Backend) -> Array:
        """The inverses of the whiteners."""
        return be.xp.linalg.inv(self.whitener)

    def widths(self, be: Backend) -> Array:
        """The (K, d) spreads along the coordinates."""
        return be.xp.linalg.vector_norm(self.scale(be), axis=-1)


def identity(be: Backend, like: Array) -> Array:
    """The identity matrix for points like `like`."""
    return be.asarray(np.eye(like.shape[-1]), like)


def axis_frames(be: Backend, centre: Array, widths: Array) -> Frames:
    """Frames that only shift and scale each coordinate. Both arguments have shape (K, d)."""
    return Frames(centre, identity(be, centre) / widths[:, None])


def fit(be: Backend, frames: Frames, points: Array, log_weights: Array) -> Frames:
    """A few steps of `refit`."""

    def step(frames: Frames, _: None) -> tuple[Frames, None]:
        return refit(be, frames, points, log_weights), None

    return be.scan(step, frames, length=_FIT_STEPS)[0]


def refit(be: Backend, frames: Frames, points: Array, log_weights: Array) -> Frames:
    """One step of the fit of each frame to (n, d) points, under its row of (K, n) weights.

    The step is taken in the frame's own coordinates, so it is well conditioned whatever the
    scales of the target, and it is short where few points carry the weight.
    """
    xp = be.xp
    dim = points.shape[-1]
    images = frames.whiten(points)
    squared_radius = xp.sum(images**2, axis=-1)
    usable = xp.isfinite(log_weights) & xp.isfinite(squared_radius)
    images = xp.where(usable[..., None], images, 0.0)

    student_weights = _DEGREES_OF_FREEDOM / (_DEGREES_OF_FREEDOM + squared_radius)
    weights = _clipped_weights(be, log_weights, usable, clipped=8 + 4 * dim)
    weights = weights * xp.where(usable, student_weights, 0.0)
    weights = weights / (xp.sum(weights, axis=-1, keepdims=True) + xp.finfo(points.dtype).tiny)

    # The old frame counts as `dim` points beside the effective number of new ones.
    inverse_effective_size = xp.sum(weights**2, axis=-1)[:, None, None]
    step_size = xp.where(inverse_effective_size > 0, 1 / (1 + dim * inverse_effective_size), 0.0)
    weighted_images = (step_size * weights[..., None] * images).mT

    # About the old centre, so that a frame on the move stretches along its path.
    scatter = weighted_images @ images
    ridge = _RIDGE * (1 + xp.linalg.trace(scatter)[:, None, None])
    root = xp.linalg.cholesky(scatter + (1 - step_size + ridge) * identity(be, points))
    shift = frames.scale(be) @ xp.sum(weighted_images, axis=-1, keepdims=True)
    return Frames(frames.centre + shift[..., 0], xp.tril(xp.linalg.inv(root)) @ frames.whitener)


def _clipped_weights(be: Backend, log_weights: Array, usable: Array, clipped: int) -> Array:
    """Weights in [0, 1] whose `clipped` largest are equal, so that no few points decide a fit."""
    xp = be.xp
    log_weights = xp.where(usable, log_weights, xp.finfo(log_weights.dtype).min / 2)
    ceiling = xp.sort(log_weights, axis=-1, stable=False)[:, -clipped, None]
    return xp.exp(xp.minimum(log_weights, ceiling) - ceiling)
