"""The mixture that `learn_proposal` fits.

One component is a masked autoregressive flow (Papamakarios, Pavlakou and Murray 2017), which
follows curves. The others are elliptical, and sit on separate modes. Each is the image of a normal
mixed with a Student t, so its tails bend as it does. Two Cauchy laws lie over all of them.
"""

from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection import tails
from exactdraw.rejection.frames import Frames
from exactdraw.rejection.noise import Noise, choose, draw_noise
from exactdraw.rejection.rounds import compiled
from exactdraw.rejection.trials import nan_as_zero_density

FLOW_LAYERS = 3
FLOW_WIDTH = 32
"""The hidden units of each layer's network."""
COMPONENT_FRAMES = slice(0, -1)
CAUCHY_FRAME = slice(-1, None)
_EXPLORING_SHARES = (0.3, 0.6, 0.05, 0.05)


class LearnedMixture(NamedTuple):
    """A `trials.Mixture` of K components, of which the flow is the first."""

    frames: Frames
    """One for each component, and then that of the Cauchy laws."""
    log_masses: Array
    """The (K,) log weights of the components."""
    log_shares: Array
    """The log weights of the four kinds of `tails`."""
    flow: Array
    """The flow's weights, as one vector."""

    def draw(self, be: Backend, key: Key, size: int) -> tuple[Array, Array]:
        return _transform(be, self, draw_noise(be, key, self.centre(), size=size))

    def log_prob(self, be: Backend, points: Array) -> Array:
        return self.mix(be, points, self.log_components(be, points))

    def widths(self, be: Backend) -> Array:
        return self.frames.part(CAUCHY_FRAME).widths(be)[0]

    def centre(self) -> Array:
        return self.frames.centre[0]

    def log_components(self, be: Backend, points: Array) -> Array:
        """The (K, n) log densities of the components at (n, d) points."""
        xp = be.xp
        dim = points.shape[-1]
        frames = self.frames.part(COMPONENT_FRAMES)
        images = frames.whiten(points)
        flow_image, flow_log_jacobian = be.flows.to_base(self.flow, images[0])

        elliptical = xp.sum(images[1:] ** 2, axis=-1)
        squared_radius = xp.concat([xp.sum(flow_image**2, axis=-1)[None], elliptical])
        log_jacobian = xp.concat([flow_log_jacobian[None], xp.zeros_like(elliptical)])
        log_jacobian = log_jacobian + frames.log_jacobian(be)[:, None]

        light = self.log_shares[tails.NORMAL] + tails.log_normal(squared_radius, dim)
        heavy = self.log_shares[tails.STUDENT] + tails.log_student(be, squared_radius, dim)
        return nan_as_zero_density(be, xp.logaddexp(light, heavy) + log_jacobian)

    def mix(self, be: Backend, points: Array, log_components: Array) -> Array:
        """`log_prob`, given what `log_components` returned for the same points."""
        frame = self.frames.part(CAUCHY_FRAME)
        cauchys = tails.log_cauchys(be, frame, points, self.log_shares[tails.CAUCHY :])
        body = be.logsumexp(self.log_masses[:, None] + log_components, axis=0)
        return be.xp.logaddexp(body, cauchys)


@compiled
def _transform(be: Backend, mixture: LearnedMixture, noise: Noise) -> tuple[Array, Array]:
    """The draws that `noise` stands for, and whether each comes from a heavy tail."""
    xp = be.xp
    kinds = choose(be, mixture.log_shares, noise.tail)
    component = choose(be, mixture.log_masses, noise.component)
    cauchy_frame = len(mixture.log_masses) + kinds - tails.CAUCHY
    frame = xp.where(kinds >= tails.CAUCHY, cauchy_frame, component)

    images = tails.draw(be, noise, kinds)
    images = xp.where(frame[:, None] == 0, be.flows.from_base(mixture.flow, images), images)
    points = tails.with_product_frame(be, mixture.frames).colour(be, images, frame)
    return points, kinds != tails.NORMAL


def normalised(be: Backend, log_weights: Array) -> Array:
    """A vector of log weights, shifted so that the weights add up to 1."""
    return log_weights - be.logsumexp(log_weights)


@compiled
def broadened(be: Backend, mixture: LearnedMixture) -> LearnedMixture:
    """`mixture` with more weight on its tails and on its small components, to explore with."""
    xp = be.xp
    heavy = xp.log(be.asarray(_EXPLORING_SHARES, mixture.log_shares))
    even = normalised(be, xp.zeros_like(mixture.log_masses))
    return mixture._replace(
        log_masses=normalised(be, xp.logaddexp(mixture.log_masses, even - 1)),
        log_shares=normalised(be, xp.logaddexp(mixture.log_shares, heavy)),
    )
