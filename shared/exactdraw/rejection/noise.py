"""The random numbers behind a batch of proposals.

Generators are slow to compile, so every proposal and every search reads the same kind of batch.
"""

from typing import NamedTuple

from exactdraw import categorical
from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.rounds import compiled

BATCH = 8192
"""Points handled at once, which is enough to hide a host's overhead."""


class Noise(NamedTuple):
    """Independent random numbers for n points."""

    normal: Array
    """(n, d) standard normals."""
    half_normal: Array
    """(n, d) positive half-normals."""
    radius: Array
    """(n,) uniforms that set a distance."""
    tail: Array
    """(n,) uniforms that choose how heavy a tail is."""
    component: Array
    """(n,) uniforms that choose a mixture component or a row."""


@compiled
def draw_noise(be: Backend, key: Key, point: Array, *, size: int = BATCH) -> Noise:
    """Noise for `size` points with the dimension, dtype and device of `point`."""
    normal_key, uniform_key = be.split(key)
    normal, divisor = be.normal(normal_key, (2, size, point.shape[0]), point)
    # A float32 normal draw is now and then exactly 0.
    half_normal = be.xp.abs(divisor) + 1e-12
    return Noise(normal, half_normal, *be.uniform(uniform_key, (3, size), point))


def choose(be: Backend, log_weights: Array, uniform: Array) -> Array:
    """For each uniform, an index into the vector `log_weights`, in proportion to the weights."""
    weights = be.xp.exp(log_weights - be.xp.max(log_weights))
    return categorical.quantile(be, weights, uniform)


def choose_rows(be: Backend, points: Array, uniform: Array) -> Array:
    """For each uniform, one row of `points`, all rows being equally likely."""
    return points[choose(be, be.xp.zeros_like(points[:, 0]), uniform)]


def multiscale_offsets(
    noise: Noise, widths: Array, size: int, decades: tuple[float, float]
) -> Array:
    """(size, d) offsets, whose lengths in `widths` spread evenly over these powers of ten."""
    low, high = decades
    exponents = low + (high - low) * noise.radius[:size, None]
    return widths * 10**exponents * noise.normal[:size]
