"""The Threefry-2x32 block cipher (Salmon et al. 2011) behind JAX's random numbers.

On a CPU, JAX runs its rounds as a loop that passes over memory five times. Written out, they
fuse into one vectorised pass that gives the same words several times faster. Large draws of
coins and of `ars` spend most of their time here.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from exactdraw.backend import Key, Shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
_MAX_BLOCKS = 2**32


def blocks(key: Key, shape: Shape) -> tuple[Array, Array]:
    """Encrypt the counters 0, 1, ... under `key`: two uint32 words for each element."""
    size = math.prod(shape)
    if size >= _MAX_BLOCKS:
        raise ValueError(
            f"One call can draw fewer than {_MAX_BLOCKS:,} random numbers, but shape {shape} "
            f"needs {size:,}. Draw in several calls."
        )
    data = jax.random.key_data(key)
    if data.ndim != 1:
        raise ValueError(f"key must be one random key, but has shape {data.shape[:-1]}; use vmap.")
    return _encrypt(data[0], data[1], jnp.arange(size, dtype=jnp.uint32).reshape(shape))


@jax.jit
def _encrypt(key0: Array, key1: Array, counter: Array) -> tuple[Array, Array]:
    """Twenty rounds on the blocks (0, counter), with the key added after every fourth."""
    schedule = (key0, key1, key0 ^ key1 ^ _PARITY)
    x = key0
    y = counter + key1
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = ((y << distance) | (y >> (32 - distance))) ^ x
        x = x + schedule[group % 3]
        y = y + schedule[(group + 1) % 3] + np.uint32(group)
    return x, y
