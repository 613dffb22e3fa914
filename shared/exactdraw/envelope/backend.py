"""What envelopes need from a host beyond `Backend`: mostly ways to leave unused slots alone."""

from collections.abc import Callable
from typing import Any, Protocol

from exactdraw.backend import Array, Backend, Key


class EnvelopeBackend(Backend, Protocol):
    """JAX needs shapes that are fixed in advance, and torch is faster without them."""

    def without_gradients(self, fn: Callable[..., Any], target: Any, *args: Any) -> Any:
        """`fn(backend, target, *args)` as a constant, in whichever backend does that fastest."""

    def take(self, table: Array, index: Array) -> Array:
        """`table[..., index]` for a vector `index`, which may hold the padding of `positions`."""

    def take_rows(self, table: Array, index: Array) -> Array:
        """`take_along_axis` on the leading axis, for an `index` that is in range."""

    def positions(self, mask: Array, size: int) -> Array:
        """The first `size` true positions of a vector. A host may pad them with its length."""

    def scatter(self, array: Array, index: Array, values: Array) -> Array:
        """`array` with `values` at `index` of its last axis, skipping any index past the end.

        `array` itself may be overwritten.
        """

    def blockwise(self, draw: Callable[[Key, int], Array], key: Key, count: int) -> Array:
        """`draw(key, count)`, a vector of independent draws, made in pieces if that is faster."""

    def by_lanes(self, fn: Callable[..., tuple[Array, ...]], target: Any, *arrays: Array) -> Any:
        """`fn(target, *arrays)`, with lanes on every last axis, in pieces if that is faster."""

    def draw_by_lanes(self, draw: Callable[[Any, Key], Any], target: Any, key: Key) -> Any:
        """Like `by_lanes`, for a lighter function that needs a key for each piece."""

    def reserve(self, array: Array, size: int) -> Array:
        """`array`, ready to grow to `size` rows in a loop. A host may repeat its last row."""

    def map_rows(self, fn: Callable[..., Array], count: Array, *arrays: Array) -> Array:
        """`fn(*arrays)`, for a function of each row alone that is 0 past the first `count` rows."""
