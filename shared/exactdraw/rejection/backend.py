"""What rejection sampling needs from a host beyond `Backend`."""

from collections.abc import Callable
from typing import Any, Protocol

from exactdraw.backend import Array, Backend, Key, Shape


class RejectionBackend(Backend, Protocol):
    """`Backend`, with compilation and a normalising flow."""

    def compile(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn(backend, ...)`, compiled once for each shape and each keyword-only argument."""

    def stage(self, fn: Callable[[Any], Array], example: Any) -> Callable[[Any], Array]:
        """A user's `fn`, for inputs like `example`, as an argument for compiled functions."""

    def stage_rows(
        self, fn: Callable[[Array], Array], point: Array, *, broadcasts: bool
    ) -> Callable[[Array], Array]:
        """`stage`, for any number of rows like `point`. `fn` takes one unless it `broadcasts`."""

    def sample(self, distribution: Any, key: Key, shape: Shape) -> Array:
        """Draws from one of the host's distributions."""

    def overwrite(self, array: Array, index: Array, values: Array) -> Array:
        """`put` without a copy. The old `array` must not be used again."""

    def flow_weights(self, like: Array) -> Array:
        """The flat weights at which the flow on points like `like` is the identity."""

    def flow_to_base(self, weights: Array, points: Array) -> tuple[Array, Array]:
        """The flow's images of the rows of `points`, and its log Jacobian at each."""

    def flow_from_base(self, weights: Array, images: Array) -> Array:
        """The inverse of `flow_to_base`."""
