"""Affine frames that whiten a cloud of points, and how they are fitted."""

from typing import NamedTuple

from exactdraw.backend import Array, Backend

# A fit treats its points as Student t with these degrees of freedom, which disarms outliers.
_ROBUST_DOF = 8.0
_FIT_STEPS = 4


class Frames(NamedTuple):
    """K maps z = whitener (x - centre), with shapes (K, d) and (K, d, d), lower triangular."""

    centre: Array
    whitener: Array

    def part(self, index: slice) -> "Frames":
        return Frames(self.centre[index], self.whitener[index])

    def whiten(self, points: Array) -> Array:
        """The (K, n, d) images of (n, d) points."""
        return (points - self.centre[:, None]) @ self.whitener.mT

    def log_jacobian(self, backend: Backend) -> Array:
        xp = backend.xp
        return xp.sum(xp.log(xp.linalg.diagonal(self.whitener)), axis=-1)

    def colourer(self, backend: Backend) -> Array:
        """The inverse of the whitener."""
        return backend.xp.linalg.inv(self.whitener)

    def widths(self, backend: Backend) -> Array:
        """The spread along each coordinate, of shape (K, d)."""
        return backend.xp.linalg.vector_norm(self.colourer(backend), axis=-1)

    def colour(self, backend: Backend, images: Array, index: Array) -> Array:
        """The points behind (n, d) images, each in the frame that `index` gives it."""
        offsets = backend.xp.sum(self.colourer(backend)[index] * images[:, None], axis=-1)
        return self.centre[index] + offsets


def identity(backend: Backend, like: Array) -> Array:
    """The identity matrix for points like `like`."""
    return backend.asarray(backend.xp.eye(like.shape[-1]), like)


def axis_frames(backend: Backend, centre: Array, widths: Array) -> Frames:
    """Frames that only shift and scale each coordinate."""
    return Frames(centre, identity(backend, centre) / widths[:, None])


def fit(backend: Backend, frames: Frames, points: Array, log_weights: Array) -> Frames:
    """A few steps of `refit`."""

    def step(frames: Frames, _: None) -> tuple[Frames, None]:
        return refit(backend, frames, points, log_weights), None

    return backend.scan(step, frames, length=_FIT_STEPS)[0]


def refit(backend: Backend, frames: Frames, points: Array, log_weights: Array) -> Frames:
    """One step of robust maximum likelihood for each frame, from its row of (K, n) weights.

    The step is taken in the frame's own coordinates, so it is well conditioned whatever the
    scales of the target, and it is short where few points carry the weight.
    """
    xp, dim = backend.xp, points.shape[-1]
    images = frames.whiten(points)
    squared = xp.sum(images**2, axis=-1)
    usable = xp.isfinite(log_weights) & xp.isfinite(squared)
    images = xp.where(usable[..., None], images, 0.0)
    weights = _clipped_weights(backend, log_weights, usable, keep=8 + 4 * dim)
    weights = weights * xp.where(usable, _ROBUST_DOF / (_ROBUST_DOF + squared), 0.0)
    weights = weights / (xp.sum(weights, axis=-1, keepdims=True) + xp.finfo(points.dtype).tiny)
    concentration = xp.sum(weights**2, axis=-1)[:, None, None]
    trust = xp.where(concentration > 0, 1 / (1 + dim * concentration), 0.0)
    weighted = (trust * weights[..., None] * images).mT
    # About the old centre, so that a frame on the move stretches along its path.
    scatter, eye = weighted @ images, identity(backend, points)
    ridge = 1e-5 * xp.linalg.trace(scatter)[:, None, None] + 1e-5
    root = xp.linalg.cholesky(scatter + (1 - trust + ridge) * eye)
    shift = frames.colourer(backend) @ xp.sum(weighted, axis=-1, keepdims=True)
    return Frames(frames.centre + shift[..., 0], xp.tril(xp.linalg.inv(root)) @ frames.whitener)


def _clipped_weights(backend: Backend, log_weights: Array, usable: Array, keep: int) -> Array:
    """Weights in [0, 1] whose `keep` largest are equal, so that no few points decide a fit."""
    xp = backend.xp
    log_weights = xp.where(usable, log_weights, xp.finfo(log_weights.dtype).min / 2)
    ceiling = xp.sort(log_weights, axis=-1, stable=False)[:, -keep, None]
    return xp.exp(xp.minimum(log_weights, ceiling) - ceiling)
