"""What the core needs from a host beyond the array API.

A method is here because the array API lacks it, or because its fastest form differs between the
hosts. JAX needs shapes that are fixed in advance, and torch is faster without them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from exactdraw.types import Array, DType, Key, Namespace, Shape

__all__ = ["Array", "Backend", "ChunkSizes", "DType", "Flows", "Key", "Shape", "State"]

State = TypeVar("State")
"""An array, or tuples and dicts of arrays, whose shapes stay fixed through a loop."""


class ChunkSizes(NamedTuple):
    """How much to work on at once: enough to outweigh a call, and little enough for the cache."""

    coins: int
    lanes: int
    """Log-concave targets to integrate."""
    drawn_lanes: int
    """Log-concave targets to draw from."""
    draws: int
    """Draws from one log-concave target."""
    points: int
    """Points for a user's multivariate density, which may be a sum over much data."""


class Flows(Protocol):
    """A masked autoregressive flow on flat weights, and the optimiser that trains it."""

    def initial_weights(self, like: Array) -> Array:
        """The weights at which the flow on points like `like` is the identity."""

    def to_base(self, weights: Array, points: Array) -> tuple[Array, Array]:
        """The images of (n, d) points, and the log Jacobian at each."""

    def from_base(self, weights: Array, images: Array) -> Array:
        """The points behind (n, d) images."""

    def adam_start(self, parameters: Array) -> Any:
        """The state of Adam (Kingma and Ba 2015) before its first step on a vector."""

    def adam_step(
        self, parameters: Array, state: Any, gradient: Array, rate: Array
    ) -> tuple[Array, Any]:
        """The parameters and the state after one step downhill at this learning `rate`."""


class Backend(Protocol):
    """The primitives that an adapter supplies. `like` lends its dtype and device."""

    xp: Namespace
    """The array API namespace."""
    array_type: type
    """The class of the host's arrays."""
    chunks: ChunkSizes
    sort_cost: int
    """What `argsort` costs, in cumulative sums over the same array."""
    traces_loops: bool
    """Whether `scan` and `while_loop` trace their step once. If not, they loop in Python."""

    # Arrays

    def asarray(self, x: Any, like: Array | None = None, dtype: DType = None) -> Array:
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

    def prefix(self, combine: Callable[[State, State], State], first: State, rest: State) -> State:
        """`first`, and its combination with each leading run of `rest`, along a new first axis.

        Both are tuples of arrays. `combine` is associative and broadcasts over leading axes, so a
        host may work in any order.
        """

    def while_loop(
        self, unfinished: Callable[[State], Array], step: Callable[[State], State], init: State
    ) -> State:
        """Apply `step` while `unfinished`, without gradients. `loops.iterate` adds a bound."""

    def cond(
        self, test: Array, if_true: Callable[[], State], otherwise: Callable[[], State]
    ) -> State:
        """Call one of two functions. Under `vmap` both may run."""

    def vmap(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Map a function that draws nothing over the leading axis of its arguments."""

    def reserve(self, array: Array, size: int) -> Array:
        """`array`, ready to grow to `size` rows in a loop. A host may repeat its last row."""

    def map_rows(self, fn: Callable[..., Array], count: Array | int, *arrays: Array) -> Array:
        """`fn(*arrays)`, for a function of each row alone that is 0 past the first `count` rows."""

    # Compilation

    def compile(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn(be, ...)`, compiled once for each shape and each keyword-only argument."""

    def stage(self, fn: Callable[[Any], Array], example: Any) -> Callable[[Any], Array]:
        """A user's `fn`, for inputs like `example`, as an argument for compiled functions.

        Inside it, the host's distributions have zero density outside their supports.
        """

    def stage_rows(
        self, fn: Callable[[Array], Array], point: Array, *, broadcasts: bool
    ) -> Callable[[Array], Array]:
        """`stage`, for any number of rows like `point`. `fn` takes one unless it `broadcasts`."""

    # Random numbers

    def split(self, key: Key, num: int = 2) -> Sequence[Key]:
        """`num` independent keys."""

    def bits(self, key: Key, shape: Shape, like: Array) -> Array:
        """int32 words in which all 32 bits are random."""

    def uniform(self, key: Key, shape: Shape, like: Array) -> Array:
        """Draws strictly inside (0, 1), on a grid near 0 of 2^-31 (2^-63 in float64)."""

    def normal(self, key: Key, shape: Shape, like: Array) -> Array:
        """Standard normal draws."""

    def bernoulli(self, key: Key, probs: Array, shape: Shape) -> Array:
        """Booleans that are true with probability `probs`, to within 2^-62 in any dtype."""

    def sample(self, distribution: Any, key: Key, shape: Shape) -> Array:
        """Draws from one of the host's distributions."""

    # Derivatives

    def stop_gradient(self, x: Array) -> Array:
        """`x` as a constant."""

    def value_and_grad(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        """`fn(x)` and the gradient of its sum. Neither is meant to be differentiated again."""

    def vjp(
        self, fn: Callable[[Array], Array], x: Array
    ) -> tuple[Array, Callable[[Array], tuple[Array]]]:
        """`fn(x)` and the transpose of its Jacobian, both open to `vmap` and to derivatives."""

    def flat_at(self, x: Array, value: float) -> Array:
        """`x`, through whose elements that equal `value` no gradient flows back, not even NaN."""

    def with_gradient_of(
        self,
        fn: Callable[[Array], Array],
        x: Array,
        value: Array,
        pullback: Callable[[Array], Array] | None = None,
    ) -> Array:
        """The constant `value` with the derivatives of `fn` at `x`, computed only if needed.

        `pullback` takes a cotangent of `fn(x)` to that of `x`. A host may use it where that is
        faster and no higher derivative is wanted.
        """

    def recomputed(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn`, whose workspace the host may rebuild for a gradient instead of keeping it."""

    def without_gradients(self, fn: Callable[..., Any], target: Any, *args: Any) -> Any:
        """`fn(be, target, *args)` as a constant, in whichever backend does that fastest."""

    # Indexing

    def take(self, table: Array, index: Array) -> Array:
        """`table[..., index]` for a vector `index`, which may hold the padding of `positions`."""

    def gather(self, x: Array, index: Array, axis: int = -1) -> Array:
        """`take_along_axis`, for indices that are known to be in range."""

    def put(self, array: Array, index: Array, values: Array) -> Array:
        """A copy of `array` with `values` at `index` along its first axis."""

    def scatter(self, array: Array, index: Array, values: Array) -> Array:
        """`array` with `values` at `index` of its first axis, skipping any index past the end.

        `array` itself may be overwritten.
        """

    def segment_sum(self, values: Array, ids: Array, size: int) -> Array:
        """Sum the last axis of `values` into `size` bins, by the vector `ids`."""

    def positions(self, mask: Array, size: int) -> Array:
        """The first `size` true positions of a vector. A host may pad them with its length."""

    def start_at(self, flags: Array, first: Array, dtype: DType) -> Array:
        """`flags` with the one at `first` set and the earlier ones cleared, along the last axis."""

    def indicator(self, positions: Array, size: int, dtype: DType) -> Array:
        """Vectors of length `size` with ones at the distinct `positions` that are not -1."""

    # Order

    def searchsorted(self, edges: Array, values: Array) -> Array:
        """How many `edges` are at most each value, along the last axis.

        `edges` is ascending, and is a vector or has the leading axes of `values`.
        """

    def argsort(self, x: Array) -> Array:
        """The positions that sort the last axis in ascending order, with ties in any order."""

    def kth_largest(self, x: Array, k: Array) -> Array:
        """The k-th largest value along the last axis, for `k` >= 1 with the other axes of `x`."""

    # Special functions

    def sigmoid(self, x: Array) -> Array:
        """1 / (1 + exp(-x))."""

    def log_sigmoid(self, x: Array) -> Array:
        """-log(1 + exp(-x))."""

    def logsumexp(self, x: Array, axis: int = -1) -> Array:
        """log(sum(exp(x))) along `axis`."""

    def lgamma(self, x: Array) -> Array:
        """The log of the gamma function."""

    def erfc(self, x: Array) -> Array:
        """The complementary error function."""

    def ndtri(self, p: Array) -> Array:
        """The quantile function of the standard normal."""

    # Linear algebra

    def matmul(self, a: Array, b: Array) -> Array:
        """`a @ b` in the full precision of their dtype, even where the host is set to use less."""

    def inverse_cholesky(self, matrices: Array) -> Array:
        """The inverse of each lower Cholesky factor, or NaN where there is none."""

    # Optional libraries

    @property
    def flows(self) -> Flows:
        """The host's flow. Raises `ImportError` without the `flows` extra."""
