"""The standard laws from which proposals are mixed: one light and three heavy.

A multivariate Cauchy is heaviest along the diagonals, and a product of Cauchys along the axes, so a
defensive mixture needs both.
"""

import math

from exactdraw.backend import Array, Backend
from exactdraw.rejection.frames import Frames, identity
from exactdraw.rejection.noise import Noise

NORMAL, STUDENT, CAUCHY, CAUCHY_PRODUCT = range(4)
"""The kinds of tail. The Student t has two degrees of freedom."""


def log_normal(squared_radius: Array, dim: int) -> Array:
    """The log density of the standard normal in `dim` dimensions."""
    return -0.5 * squared_radius - dim / 2 * math.log(2 * math.pi)


def log_student(be: Backend, squared_radius: Array, dim: int, dof: int = 2) -> Array:
    """The log density of the standard multivariate t with `dof` degrees of freedom."""
    power = (dof + dim) / 2
    constant = math.lgamma(power) - math.lgamma(dof / 2) - dim / 2 * math.log(dof * math.pi)
    return constant - power * be.xp.log1p(squared_radius / dof)


def log_cauchys(be: Backend, frame: Frames, points: Array, log_shares: Array) -> Array:
    """The log density at (n, d) points of the two Cauchy laws in one frame, in these two shares."""
    xp = be.xp
    squared_radius = xp.sum(frame.whiten(points)[0] ** 2, axis=-1)
    joint = log_student(be, squared_radius, dim=points.shape[-1], dof=1)
    scaled = (points - frame.centre) * xp.linalg.diagonal(frame.whitener)
    product = xp.sum(log_student(be, scaled**2, dim=1, dof=1), axis=-1)
    mixed = xp.logaddexp(log_shares[0] + joint, log_shares[1] + product)
    return mixed + frame.log_jacobian(be)


def with_product_frame(be: Backend, frames: Frames) -> Frames:
    """`frames`, then the last one without its rotation, which is that of the Cauchy product."""
    xp = be.xp
    diagonal = frames.whitener[-1:] * identity(be, frames.centre)
    centre = xp.concat([frames.centre, frames.centre[-1:]])
    return Frames(centre, xp.concat([frames.whitener, diagonal]))


def draw(be: Backend, noise: Noise, kinds: Array) -> Array:
    """(n, d) points, one from each of the standard laws that the (n,) `kinds` name."""
    xp = be.xp
    kinds = kinds[:, None]
    # Each law is a normal divided by the root of an independent chi-square over its freedom.
    student = xp.sqrt(-xp.log(noise.radius[:, None]))
    cauchy = xp.where(kinds == CAUCHY, noise.half_normal[:, :1], noise.half_normal)
    heavy = xp.where(kinds == STUDENT, student, cauchy)
    return noise.normal / xp.where(kinds == NORMAL, 1.0, heavy)
