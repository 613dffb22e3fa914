"""As much of a backend as trajectories and proposals need to run in NumPy.

The pilot run then compiles only the density, and not the samplers around it.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, cast

import numpy as np
from scipy.special import expit, logsumexp

from exactdraw.backend import Backend


class _NumPyBackend:
    """A key is a `numpy.random.Generator`."""

    xp = np
    sigmoid = staticmethod(expit)
    logsumexp = staticmethod(logsumexp)

    def asarray(self, x: Any, like: Any = None, dtype: Any = None) -> np.ndarray:
        return np.asarray(x, dtype or getattr(like, "dtype", None))

    def split(self, key: np.random.Generator, num: int = 2) -> list[np.random.Generator]:
        return [key] * num

    def uniform(self, key: np.random.Generator, shape: tuple[int, ...], like: Any) -> np.ndarray:
        return 1 - key.random(shape)

    def normal(self, key: np.random.Generator, shape: tuple[int, ...], like: Any) -> np.ndarray:
        return key.standard_normal(shape)

    def prefix(self, combine: Callable[..., Any], first: Any, rest: Any) -> Any:
        combined = accumulate(zip(*rest, strict=True), combine, initial=first)
        return tuple(map(np.stack, zip(*combined, strict=True)))

    def while_loop(
        self, unfinished: Callable[..., Any], step: Callable[..., Any], state: Any
    ) -> Any:
        while unfinished(state):
            state = step(state)
        return state


NUMPY = cast(Backend, _NumPyBackend())
