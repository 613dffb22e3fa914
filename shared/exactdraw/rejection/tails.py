"""The standard laws from which proposals are mixed: one light, three heavy.

A multivariate Cauchy is heaviest along diagonals and a product of Cauchys along the axes, so a
defence needs both.
"""

import math

from exactdraw.backend import Array, Backend
from exactdraw.rejection.frames import Frames, identity
from exactdraw.rejection.noise import Noise

NORMAL, STUDENT, CAUCHY, CAUCHY_PRODUCT = range(4)


def log_normal(squared_radius: Array, dim: int) -> Array:
    return -0.5 * squared_radius - dim / 2 * math.log(2 * math.pi)


def log_student(backend: Backend, squared_radius: Array, dim: int, dof: int = 2) -> Array:
    power = (dof + dim) / 2
    constant = math.lgamma(power) - math.lgamma(dof / 2) - dim / 2 * math.log(dof * math.pi)
    return constant - power * backend.xp.log1p(squared_radius / dof)


def log_cauchys(backend: Backend, frame: Frames, points: Array, log_shares: Array) -> Array:
    """The log density of the two Cauchy laws in one frame, mixed with these two shares."""
    xp, dim = backend.xp, points.shape[-1]
    joint = log_student(backend, xp.sum(frame.whiten(points)[0] ** 2, axis=-1), dim, dof=1)
    scaled = (points - frame.centre) * xp.linalg.diagonal(frame.whitener)
    product = xp.sum(log_student(backend, scaled**2, 1, dof=1), axis=-1)
    mixed = xp.logaddexp(log_shares[0] + joint, log_shares[1] + product)
    return mixed + frame.log_jacobian(backend)


def with_axes(backend: Backend, frames: Frames) -> Frames:
    """`frames`, then the last one without its rotation: the frame of the Cauchy product."""
    xp = backend.xp
    upright = frames.whitener[-1:] * identity(backend, frames.centre)
    return Frames(
        xp.concat([frames.centre, frames.centre[-1:]]), xp.concat([frames.whitener, upright])
    )


def draw(backend: Backend, noise: Noise, kinds: Array) -> Array:
    """One point from each of the laws that `kinds` names. It uses up the first uniforms."""
    xp, kinds = backend.xp, kinds[:, None]
    student = xp.sqrt(-xp.log(noise.uniform[0, :, None]))
    cauchy = xp.where(kinds == CAUCHY, noise.half_normal[:, :1], noise.half_normal)
    return noise.normal / xp.where(
        kinds == NORMAL, 1.0, xp.where(kinds == STUDENT, student, cauchy)
    )
