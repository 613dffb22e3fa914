"""What the core needs from a host beyond the array API."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

Array: TypeAlias = Any
"""A JAX array or a torch tensor."""
Key: TypeAlias = Any
"""A JAX random key, or None where the host keeps a global generator."""
Shape: TypeAlias = tuple[int, ...]
State = TypeVar("State")
"""An array, or tuples and dicts of arrays, whose shapes stay fixed through a loop."""


class Backend(Protocol):
    """The primitives that an adapter supplies. `like` lends its dtype and device."""

    xp: Any
    """The array API namespace."""

    def asarray(self, x: Any, like: Array = None, dtype: Any = None) -> Array:
        """`x` as an array on the device of `like`, keeping its gradient.

        The dtype is `dtype`, or else that of `like`, or else that of `x`.
        """

    def as_float(self, x: Any) -> Array:
        """`x` as an array, in the host's default float dtype unless it has a float dtype."""

    def is_concrete(self, x: Any) -> bool:
        """Whether Python can read the values of `x`, which it cannot while the host traces."""

    def to_numpy(self, x: Array) -> Any:
        """The values of a concrete array."""

    # Control flow

    def scan(
        self,
        step: Callable[[State, Any], tuple[State, Any]],
        init: State,
        xs: Any = None,
        *,
        length: int | None = None,
        reverse: bool = False,
    ) -> tuple[State, Any]:
        """Fold `step` over the leading axis of `xs` and stack its second outputs."""

    def while_loop(
        self, unfinished: Callable[[State], Array], step: Callable[[State], State], init: State
    ) -> State:
        """Apply `step` while `unfinished`. Gradients do not pass through."""

    def cond(
        self, test: Array, if_true: Callable[[], State], otherwise: Callable[[], State]
    ) -> State:
        """Call one of two functions. Under `vmap` both may run."""

    def vmap(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Map a function that draws nothing over the leading axis of its arguments."""

    # Random numbers

    def split(self, key: Key, num: int = 2) -> Sequence[Key]:
        """`num` independent keys."""

    def bits(self, key: Key, shape: Shape, like: Array) -> Array:
        """int32 words in which all 32 bits are random."""

    def uniform(self, key: Key, shape: Shape, like: Array) -> Array:
        """Draws strictly inside (0, 1), on a grid near 0 of 2^-31 (2^-63 in float64)."""

    def normal(self, key: Key, shape: Shape, like: Array) -> Array:
        """Standard normal draws."""

    # Derivatives

    def stop_gradient(self, x: Array) -> Array:
        """`x` as a constant."""

    def value_and_grad(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        """`fn(x)` and the gradient of its sum. Neither is meant to be differentiated again."""

    def value_and_slope(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        """`value_and_grad` for an elementwise `fn`, where a host has a faster way."""

    # Indexing

    def searchsorted(self, edges: Array, values: Array) -> Array:
        """How many `edges` are at most each value, along the last axis.

        `edges` is ascending, and is a vector or has the leading axes of `values`.
        """

    def segment_sum(self, values: Array, ids: Array, size: int) -> Array:
        """Sum the last axis of `values` into `size` bins, by the vector `ids`."""

    def put(self, array: Array, index: Array, values: Array) -> Array:
        """A copy of `array` with `values` at `index` along its first axis."""

    # Stable forms that the array API lacks

    def sigmoid(self, x: Array) -> Array:
        """1 / (1 + exp(-x))."""

    def log_sigmoid(self, x: Array) -> Array:
        """-log(1 + exp(-x))."""

    def logsumexp(self, x: Array, axis: int = -1) -> Array:
        """log(sum(exp(x))) along `axis`."""
