"""The core's `Backend` protocol in torch."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.nn.functional import embedding

from exactdraw.backend import ChunkSizes, DType, Flows, Key, Shape, State
from exactdraw.envelope.target import Target
from exactdraw_pyro import in_numpy, namespace
from exactdraw_pyro.private import (
    is_recording,
    is_transformed,
    is_transforming,
    tree_map,
)
from exactdraw_pyro.validation import within_supports

# From this many coins on, a detour through NumPy pays.
_BULK_COINS = 16_384
# Broadcasting along rows this short is several times slower than looking them up.
_SHORT_ROW = 128
_FEW_EDGES = 32
# From this many bytes on, seeding NumPy's SFC64 from torch and drawing there takes half the time.
_BULK_BYTES = 2**17


def _words(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Signed integers in which every bit is random."""
    size = math.prod(shape)
    limits = torch.iinfo(dtype)
    if is_recording() or is_transforming():
        # `vmap` and `compile` cannot fill a tensor in place. Only the largest word is left out.
        return torch.randint(limits.min, limits.max, shape, dtype=dtype, device=device)
    if size * dtype.itemsize >= _BULK_BYTES and device.type == "cpu":
        seed = _words((2,), torch.int64, device).numpy().view(np.uint64)
        generator = np.random.SFC64(seed)
        raw = generator.random_raw(size * dtype.itemsize // 8 + 1).view(np.int64)
        return torch.from_numpy(raw).view(dtype)[:size].view(shape)
    return torch.empty(shape, dtype=dtype, device=device).random_(limits.min, None)


class _WithPullback(torch.autograd.Function):
    """`with_gradient_of`, which calls `fn` only if the backward pass is itself differentiated."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor, fn: Any, pullback: Any) -> Tensor:
        ctx.save_for_backward(x)
        ctx.fn = fn
        ctx.pullback = pullback
        return value.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return ctx.pullback(cotangent), None, None, None
        (x,) = ctx.saved_tensors
        return *torch.autograd.grad(ctx.fn(x), x, cotangent, create_graph=True), None, None, None


class TorchBackend:
    """See `exactdraw.backend.Backend` for what each method means."""

    xp: Any = namespace
    array_type = Tensor
    chunks = ChunkSizes(coins=2**17, lanes=1024, drawn_lanes=sys.maxsize, draws=2**16, points=2048)
    sort_cost = 4
    traces_loops = False

    # Arrays

    def asarray(self, x: Any, like: Tensor | None = None, dtype: DType = None) -> Tensor:
        if not torch.is_tensor(x) and hasattr(x, "__array__"):
            # torch takes no pandas object, and no view that is reversed or read-only.
            x = np.require(x, requirements=["C", "W", "E"])
        if like is None:
            return torch.as_tensor(x, dtype=dtype, device=x.device if torch.is_tensor(x) else None)
        return torch.as_tensor(x, dtype=dtype or like.dtype, device=like.device)

    def as_float(self, x: Any) -> Tensor:
        x = self.asarray(x)
        return x if x.is_floating_point() else x.to(torch.get_default_dtype())

    def is_concrete(self, x: Any) -> bool:
        if not torch.is_tensor(x):
            # `compile` follows NumPy arrays as it does tensors.
            return not (isinstance(x, np.ndarray) and torch.compiler.is_dynamo_compiling())
        return not (is_recording() or is_transformed(x))

    def to_numpy(self, x: Tensor) -> Any:
        if is_transforming():
            # A transform would wrap the detached copy that `numpy` makes.
            return np.array(x.tolist(), str(x.dtype).removeprefix("torch.")).reshape(x.shape)
        return x.numpy(force=True)

    # Control flow

    vmap = staticmethod(torch.vmap)

    def scan(
        self,
        step: Callable[[State, Any], tuple[State, Any]],
        init: State,
        xs: Any = None,
        *,
        length: int | None = None,
        reverse: bool = False,
    ) -> tuple[State, Any]:
        if xs is None:
            items: list[Any] = [None] * (length or 0)
        else:
            items = list(zip(*xs, strict=True) if isinstance(xs, tuple) else xs)
        order = -1 if reverse else 1
        state = init
        outputs = []
        for item in items[::order]:
            state, output = step(state, item)
            outputs.append(output)
        if not outputs or outputs[0] is None:
            return state, None
        return state, tree_map(lambda *parts: torch.stack(parts), *outputs[::order])

    def prefix(self, combine: Callable[..., Any], first: Any, rest: Any) -> Any:
        # Each operation has a fixed cost, so pairs are combined first, in log-many rounds.
        def part(index: slice) -> Any:
            return tuple(x[index] for x in rest)

        length = len(rest[0])
        head = tuple(x[None] for x in first)
        if length == 0:
            return head
        pairs = (
            combine(part(slice(0, length - 1, 2)), part(slice(1, None, 2))) if length > 1 else ()
        )
        even = self.prefix(combine, first, pairs) if pairs else head
        odd = combine(tuple(x[: (length + 1) // 2] for x in even), part(slice(0, None, 2)))
        places = torch.arange(length + 1, device=rest[0].device)
        order = places // 2 + places % 2 * len(even[0])
        return tuple(
            torch.cat(halves).index_select(0, order) for halves in zip(even, odd, strict=True)
        )

    def while_loop(
        self, unfinished: Callable[[State], Tensor], step: Callable[[State], State], init: State
    ) -> State:
        state = init
        while unfinished(state):
            state = step(state)
        return state

    def cond(
        self, test: Tensor, if_true: Callable[[], State], otherwise: Callable[[], State]
    ) -> State:
        if self.is_concrete(test):
            return if_true() if test else otherwise()
        return tree_map(lambda a, b: torch.where(test, a, b), if_true(), otherwise())

    def reserve(self, array: Tensor, size: int) -> Tensor:
        return array

    def map_rows(self, fn: Callable[..., Tensor], count: Tensor, *arrays: Tensor) -> Tensor:
        return fn(*arrays)

    # Compilation

    def compile(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return fn

    def stage(self, fn: Callable[[Any], Tensor], example: Any) -> Callable[[Any], Tensor]:
        return functools.partial(within_supports, fn)

    def stage_rows(
        self, fn: Callable[[Tensor], Tensor], point: Tensor, *, broadcasts: bool
    ) -> Callable[[Tensor], Tensor]:
        staged = self.stage(fn, point)
        return staged if broadcasts else self.vmap(staged, chunk_size=self.chunks.points)

    # Random numbers

    def split(self, key: Key, num: int = 2) -> Sequence[Key]:
        return (None,) * num

    def bits(self, key: Key, shape: Shape, like: Tensor) -> Tensor:
        return _words(shape, torch.int32, like.device)

    def uniform(self, key: Key, shape: Shape, like: Tensor) -> Tensor:
        dtype = torch.int64 if like.dtype == torch.float64 else torch.int32
        width = torch.iinfo(dtype).bits - 1
        u = _words(shape, dtype, like.device).to(like.dtype).abs_().mul_(2.0**-width)
        return u.clamp_min_(2.0 ** -(width + 1)).clamp_max_(1 - torch.finfo(like.dtype).eps / 2)

    def normal(self, key: Key, shape: Shape, like: Tensor) -> Tensor:
        return torch.randn(shape, dtype=like.dtype, device=like.device)

    def bernoulli(self, key: Key, probs: Tensor, shape: Shape) -> Tensor:
        size = math.prod(shape)
        if not self._is_bulk(shape, probs):
            # Integers have the digits that single precision lacks, and some devices have no double.
            return (_words(shape, torch.int64, probs.device) & 2**62 - 1) < (probs * 2.0**62).long()
        # One random byte settles a coin, unless it ties with the probability's leading byte.
        digits = self.bits(key, (size // 4 + 1,), probs).view(torch.uint8)[:size]
        digits = digits.numpy().reshape(shape)
        scaled = probs * 256
        leading = scaled.floor().clamp_(max=255)
        limit = leading.to(torch.uint8).numpy()
        result = torch.from_numpy(digits < limit)
        ties = torch.from_numpy(np.flatnonzero(digits == limit))
        remainder = (scaled - leading).expand(shape).take(ties)
        return result.put_(ties, self.bernoulli(key, remainder, remainder.shape))

    def sample(self, distribution: Any, key: Key, shape: Shape) -> Tensor:
        return distribution.sample(shape)

    # Derivatives

    stop_gradient = staticmethod(torch.detach)
    vjp = staticmethod(torch.func.vjp)

    def value_and_grad(self, fn: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = fn(x)
            if not value.requires_grad:
                return value, torch.zeros_like(x)
            (grad,) = torch.autograd.grad(value, x, torch.ones_like(value), materialize_grads=True)
        return value.detach(), grad

    def flat_at(self, x: Tensor, value: float) -> Tensor:
        return torch.where(x == value, x.detach(), x) if torch.is_grad_enabled() else x

    def with_gradient_of(
        self,
        fn: Callable[[Tensor], Tensor],
        x: Tensor,
        value: Tensor,
        pullback: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        if self.is_concrete(x) and not is_transforming() and unpack_dual(x).tangent is None:
            if not (x.requires_grad and torch.is_grad_enabled()):
                return value
            if pullback is not None:
                return _WithPullback.apply(x, value, fn, pullback)
        result = fn(x)
        return value + (result - result.detach())

    def recomputed(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return fn

    def without_gradients(self, fn: Callable[..., Any], target: Target, *args: Any) -> Any:
        return in_numpy.run(fn, target, *args)

    # Indexing

    def take(self, table: Tensor, index: Tensor) -> Tensor:
        return table[..., index]

    def gather(self, x: Tensor, index: Tensor, axis: int = -1) -> Tensor:
        return x.gather(axis, index.long())

    def put(self, array: Tensor, index: Tensor, values: Tensor) -> Tensor:
        return array.index_put((index,), values)

    def scatter(self, array: Tensor, index: Tensor, values: Tensor) -> Tensor:
        kept = index < len(array)
        array[index[kept]] = values[kept]
        return array

    def segment_sum(self, values: Tensor, ids: Tensor, size: int) -> Tensor:
        return values.new_zeros((*values.shape[:-1], size)).index_add(-1, ids, values)

    def positions(self, mask: Tensor, size: int) -> Tensor:
        return self.xp.nonzero(mask)[0][:size]

    def start_at(self, flags: Tensor, first: Tensor, dtype: DType) -> Tensor:
        place = torch.arange(flags.shape[-1], device=flags.device)
        if len(place) > _SHORT_ROW:
            after = place > first[..., None]
            flags = after.bitwise_and_(flags).scatter_(-1, first[..., None], 1)
        else:
            after = embedding(first, place > place[:, None])
            at = embedding(first, place == place[:, None])
            flags = after.bitwise_and_(flags).bitwise_or_(at)
        return self._zeros(flags.shape, dtype, flags).copy_(flags)

    def indicator(self, positions: Tensor, size: int, dtype: DType) -> Tensor:
        zeros = self._zeros((*positions.shape[:-1], size), dtype, positions)
        return zeros.scatter_add_(-1, positions.clamp(min=0), (positions >= 0).to(dtype))

    # Order

    def searchsorted(self, edges: Tensor, values: Tensor) -> Tensor:
        if edges.shape[-1] > _FEW_EDGES or not self._is_bulk(values.shape[-1:], values):
            return torch.searchsorted(edges.contiguous(), values.contiguous(), right=True)
        # Counting has no branches to mispredict.
        passed = self.to_numpy(edges)[..., None] <= self.to_numpy(values)[..., None, :]
        return torch.from_numpy(passed.sum(-2, dtype=np.uint8).astype(np.int64))

    def argsort(self, x: Tensor) -> Tensor:
        if self._numpy_can_help(x):
            # NumPy sorts with vector instructions, several times as fast.
            return torch.from_numpy(self.to_numpy(x).argsort(-1))
        return x.argsort(-1)

    def kth_largest(self, x: Tensor, k: Tensor) -> Tensor:
        place = (x.shape[-1] - k).clamp(0, x.shape[-1] - 1)
        if self.is_concrete(k) and k.numel() and place.min() == place.max():
            return x.kthvalue(int(place.max()) + 1).values
        return x.sort().values.gather(-1, place.long()[..., None])[..., 0]

    # Special functions

    sigmoid = staticmethod(torch.sigmoid)
    log_sigmoid = staticmethod(torch.nn.functional.logsigmoid)
    lgamma = staticmethod(torch.lgamma)
    erfc = staticmethod(torch.erfc)
    ndtri = staticmethod(torch.special.ndtri)

    def logsumexp(self, x: Tensor, axis: int = -1) -> Tensor:
        return torch.logsumexp(x, axis)

    # Linear algebra

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if a.is_complex() or not torch.is_autocast_enabled(a.device.type):
            return a @ b
        # Autocast leaves complex products alone, in the backward pass too.
        return ((a + 0j) @ (b + 0j)).real

    def inverse_cholesky(self, matrices: Tensor) -> Tensor:
        root, failed = torch.linalg.cholesky_ex(matrices)
        identity = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
        inverse = torch.linalg.solve_triangular(root, identity, upper=False)
        return torch.where(failed[..., None, None] == 0, inverse, torch.nan)

    # Optional libraries

    @property
    def flows(self) -> Flows:
        return cast(Flows, import_module("exactdraw_pyro.flows"))

    # Detours through NumPy

    def _zeros(self, shape: Shape, dtype: DType, like: Tensor) -> Tensor:
        if not self._is_bulk(shape, like):
            return like.new_zeros(shape, dtype=dtype)
        # NumPy asks for huge pages, which take a third of the time to touch.
        memory = np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)
        return torch.from_numpy(memory).view(dtype).view(shape)

    def _is_bulk(self, shape: Shape, like: Tensor) -> bool:
        return math.prod(shape) >= _BULK_COINS and self._numpy_can_help(like)

    def _numpy_can_help(self, x: Tensor) -> bool:
        return self.is_concrete(x) and x.is_cpu and not is_transforming()


TORCH = TorchBackend()
