"""The law that `learn_proposal` fits."""

from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import tails
from exactdraw.rejection.frames import Frames
from exactdraw.rejection.loops import compiled
from exactdraw.rejection.noise import Noise, choose, draw_noise
from exactdraw.rejection.trials import nan_as_zero_density

FLOW_LAYERS, FLOW_WIDTH = 3, 32
"""Autoregressive layers, and the hidden units of each one's network."""
BODY, OUTER = slice(0, -1), slice(-1, None)
"""The frames of the flow and the bumps, and that of the Cauchy laws."""


class Learned(NamedTuple):
    """A mixture of a flow, which follows curves, and of bumps, which sit on separate modes.

    Each of them is the image of a normal mixed with a Student t, so their tails bend as they do.
    The Cauchy laws lie over all of it.
    """

    frames: Frames
    log_masses: Array
    """The weights of the flow and the bumps."""
    log_shares: Array
    """The weights of the four standard laws of `tails`."""
    flow: Array
    """The flow's weights."""

    def draw(self, backend: Backend, key: Key, size: int) -> tuple[Array, Array]:
        return _place(backend, self, draw_noise(backend, key, self.point(), size=size))

    def log_prob(self, backend: Backend, points: Array) -> Array:
        return self.mix(backend, points, self.log_parts(backend, points))

    def log_parts(self, backend: Backend, points: Array) -> Array:
        """The log density of the flow and of each bump, one row for each."""
        xp, dim, body = backend.xp, points.shape[-1], self.frames.part(BODY)
        images = body.whiten(points)
        warped, log_warp = backend.flow_to_base(self.flow, images[0])
        squared = xp.concat([xp.sum(warped**2, axis=-1)[None], xp.sum(images[1:] ** 2, axis=-1)])
        log_warp = xp.concat([log_warp[None], xp.zeros_like(squared[1:])])
        log_jacobian = body.log_jacobian(backend)[:, None] + log_warp
        light = self.log_shares[tails.NORMAL] + tails.log_normal(squared, dim)
        heavy = self.log_shares[tails.STUDENT] + tails.log_student(backend, squared, dim)
        return nan_as_zero_density(backend, xp.logaddexp(light, heavy) + log_jacobian)

    def mix(self, backend: Backend, points: Array, log_parts: Array) -> Array:
        """The log density, given `log_parts`."""
        cauchys = tails.log_cauchys(backend, self.frames.part(OUTER), points, self.log_shares[2:])
        body = backend.logsumexp(self.log_masses[:, None] + log_parts, axis=0)
        return backend.xp.logaddexp(body, cauchys)

    def widths(self, backend: Backend) -> Array:
        return self.frames.part(OUTER).widths(backend)[0]

    def point(self) -> Array:
        return self.frames.centre[0]


@compiled
def _place(backend: Backend, law: Learned, noise: Noise) -> tuple[Array, Array]:
    xp = backend.xp
    kinds = choose(backend, law.log_shares, noise.uniform[1])
    parts = choose(backend, law.log_masses, noise.uniform[2])
    parts = xp.where(kinds >= tails.CAUCHY, law.log_masses.shape[0] + kinds - tails.CAUCHY, parts)
    images = tails.draw(backend, noise, kinds)
    images = xp.where(parts[:, None] == 0, backend.flow_from_base(law.flow, images), images)
    points = tails.with_axes(backend, law.frames).colour(backend, images, parts)
    return points, kinds != tails.NORMAL


def normalised(backend: Backend, log_weights: Array) -> Array:
    return log_weights - backend.logsumexp(log_weights)


@compiled
def broadened(backend: Backend, law: Learned) -> Learned:
    """`law` with more weight on its tails and on its small parts, to explore with."""
    xp = backend.xp
    heavy = xp.log(backend.asarray([0.3, 0.6, 0.05, 0.05], law.log_shares))
    even = normalised(backend, xp.zeros_like(law.log_masses))
    return law._replace(
        log_masses=normalised(backend, xp.logaddexp(law.log_masses, even - 1)),
        log_shares=normalised(backend, xp.logaddexp(law.log_shares, heavy)),
    )
