"""What the count laws need from a host beyond `Backend`."""

from collections.abc import Callable
from typing import Any, Protocol

from exactdraw.backend import Array, Backend, Key, Shape, State


class CountsBackend(Backend, Protocol):
    """Primitives whose fastest form differs between the hosts."""

    piece_coins: int
    """How many coins to work on at once: enough to outweigh a call, few enough for the cache."""

    def recomputed(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn`, whose workspace the host may rebuild for a gradient instead of keeping it."""

    def repeat(
        self,
        unfinished: Callable[[State], Array],
        step: Callable[[State], State],
        init: State,
        limit: int,
        *,
        differentiable: bool = False,
    ) -> State:
        """`while_loop` for at most `limit` steps, which if `differentiable` passes gradients on.

        A host that cannot trace the test takes every step, so `step` must leave a finished
        state as it is.
        """

    def with_gradient_of(self, fn: Callable[[Array], Array], x: Array, value: Array) -> Array:
        """The constant `value` with the derivatives of `fn` at `x`, computed only if needed."""

    def bernoulli(self, key: Key, probs: Array, shape: Shape) -> Array:
        """Booleans that are true with probability `probs`, to within 2^-63 in any dtype."""

    def kth_largest(self, x: Array, k: Array) -> Array:
        """The k-th largest value along the last axis, for `k` >= 1 with the other axes of `x`."""

    def gather(self, x: Array, index: Array) -> Array:
        """`take_along_axis` on the last axis, for indices that are known to be in range."""

    def start_at(self, flags: Array, first: Array, dtype: Any) -> Array:
        """`flags` with the one at `first` set and the earlier ones cleared, along the last axis."""

    def indicator(self, positions: Array, size: int, dtype: Any) -> Array:
        """Vectors of length `size` with ones at the distinct `positions` that are not -1."""
