"""The random numbers behind a batch of proposals.

Generators are slow to compile, so every law and every search reads the same kind of batch.
"""

from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.loops import compiled

BATCH = 8192
"""Points handled at once, which is enough to hide a host's overhead."""


class Noise(NamedTuple):
    """For each of n points in d dimensions: d normals, d half-normals and three uniforms."""

    normal: Array
    half_normal: Array
    uniform: Array


@compiled
def draw_noise(backend: Backend, key: Key, point: Array, *, size: int = BATCH) -> Noise:
    normal_key, uniform_key = backend.split(key)
    first, second = backend.normal(normal_key, (2, size, point.shape[0]), point)
    # Half-normals are divisors, and a float32 normal draw is now and then exactly 0.
    half_normal = backend.xp.abs(second) + 1e-12
    return Noise(first, half_normal, backend.uniform(uniform_key, (3, size), point))


def choose(backend: Backend, log_weights: Array, uniform: Array) -> Array:
    """An index for each uniform, drawn in proportion to the weights."""
    xp = backend.xp
    edges = xp.cumulative_sum(xp.exp(log_weights - xp.max(log_weights)))
    return backend.searchsorted(edges[:-1], edges[-1] * uniform)


def scatter(noise: Noise, widths: Array, size: int, decades: tuple[float, float]) -> Array:
    """`size` offsets, whose lengths in `widths` spread evenly over these powers of ten."""
    low, high = decades
    return widths * 10 ** (low + (high - low) * noise.uniform[0, :size, None]) * noise.normal[:size]
