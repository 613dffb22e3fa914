"""A torch function as a graph of the core.

Only operations that depend on the inputs are recorded. All else runs once and leaves a constant,
so a model may do what it likes with its data.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from exactdraw.backend import Shape
from exactdraw.model.host import UntraceableError
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Moved, Node
from exactdraw.tracing.operations import Op
from exactdraw_pyro.infer import calls, operations
from exactdraw_pyro.private import (
    TorchDispatchMode,
    schema_of,
    storage_of,
    tree_leaves,
    tree_map_only,
    version_of,
)

RANDOM = "<random>"
"""Among the `inputs` of a node that depends on a random draw."""

_SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "empty_like"}
_SHAPE_ONLY |= {"new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"}
_SMALL = 64
_READERS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "apply_"}
_BUILDERS = {"tensor", "as_tensor", "asarray", "new_tensor"}


def trace(fn: Callable[[Any], Any], inputs: dict[Any, Tensor]) -> Any:
    """What a user's `fn` returns, with a node for each array or number."""
    recorder = Recorder(keeps_detach=True)
    inputs = {key: recorder.input(key, x) for key, x in inputs.items()}
    with torch.no_grad(), _Watcher(recorder), recorder:
        outputs = fn(inputs)
    outputs = tree_map_only((int, float), torch.tensor, outputs)
    return tree_map_only(torch.Tensor, recorder.node, outputs)


class _Place(NamedTuple):
    """Where a tensor lies in memory."""

    storage: int
    dtype: torch.dtype
    shape: Shape
    stride: Shape
    offset: int
    flips: tuple[bool, bool]
    """Whether it is the conjugate, and the negative, of what is stored there."""

    @classmethod
    def of(cls, x: Tensor) -> "_Place":
        flips = x.is_conj(), x.is_neg()
        return cls(storage_of(x), x.dtype, tuple(x.shape), x.stride(), x.storage_offset(), flips)

    def addresses(self) -> Tensor:
        if any(self.flips):
            raise UntraceableError  # What is written there is not what this tensor reads.
        extent = sum((n - 1) * step for n, step in zip(self.shape, self.stride, strict=True))
        return torch.arange(self.offset + extent + 1).as_strided(
            self.shape, self.stride, self.offset
        )


class Recorder(TorchDispatchMode):
    """Makes a node of each operation on tensors that vary.

    Args:
        keeps_detach: whether the graph is to be differentiated, so that `detach` matters.
    """

    def __init__(self, keeps_detach: bool) -> None:
        super().__init__()
        self._keeps_detach = keeps_detach
        self._writes: dict[int, list[tuple[Node, _Place]]] = defaultdict(list)
        """For each storage that varies, what was written into it in place."""
        self._known: dict[Any, tuple[Node, int, Tensor]] = {}
        """By identity and by place: a tensor's node, the writes it has seen, and the tensor."""
        self._constants: dict[Any, tuple[Node, Tensor]] = {}
        self._done: dict[Any, list[Node]] = {}
        self._random_inputs = frozenset([RANDOM])
        self._is_paused = False

    def input(self, key: Any, example: Tensor) -> Tensor:
        """A copy of `example` that stands for the input `key`."""
        return self.result(graph.input_node(key, tuple(example.shape)), example)

    def result(self, node: Node, example: Tensor) -> Tensor:
        """A copy of `example` that stands for `node`."""
        with self._paused():
            copy = example.detach().clone()
        self._bind(copy, node)
        return copy

    @contextmanager
    def scope(self, key: Any) -> Iterator[frozenset[Any]]:
        """A block that is a loop's body or a branch. Its random draws depend on the input `key`."""
        outer = self._done, self._random_inputs
        self._done = dict(self._done)
        self._random_inputs = self._random_inputs | {key}
        try:
            yield outer[1]
        finally:
            self._done, self._random_inputs = outer

    def varies(self, x: Any) -> bool:
        return torch.is_tensor(x) and x.layout == torch.strided and storage_of(x) in self._writes

    def node(self, x: Tensor) -> Node:
        with self._paused():
            if not self.varies(x):
                return self._constant(x)
            place = _Place.of(x)
            entry = self._known.get((id(x), place), self._known.get(place))
            writes = self._writes[place.storage]
            if entry is None and not writes:
                raise UntraceableError
            node, seen, _ = entry or (graph.constant(x.detach().clone()), 0, x)
            for written, written_place in writes[seen:]:
                node = _overlay(node, place.addresses(), written, written_place.addresses())
            self._bind(x, node)
            return node

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = op.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        is_varying = any(map(self.varies, tensors)) and name not in _SHAPE_ONLY
        if self._is_paused or not (is_varying or calls.is_random(op)):
            return op(*args, **kwargs)
        schema = schema_of(op)
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False))
        replay, given = calls.normal_form(op, given | kwargs)
        arguments = tree_map_only(torch.Tensor, self.node, given)
        calls.require_traceable(op, given, arguments)
        result = op(*args, **kwargs)
        outputs = [x for x in tree_leaves(result) if torch.is_tensor(x)]
        is_same = op.is_view and [*map(_Place.of, outputs)] == [_Place.of(args[0])]
        if is_same and not (name == "detach" and self._keeps_detach):
            nodes = calls.nodes_in(arguments)[:1]
        else:
            is_promoted = schema.is_mutable and any(
                x.dtype.itemsize > result.dtype.itemsize and x.is_floating_point() for x in tensors
            )
            call = calls.Call(replay, arguments, result.dtype if is_promoted else None)
            nodes = self._record(call, result, [x.dtype for x in tensors])
        if schema.is_mutable and torch.Tag.inplace_view not in op.tags:
            self._writes[storage_of(result)].append((nodes[0], _Place.of(result)))
        for x, node in zip(outputs, nodes, strict=True):
            self._bind(x, node)
        return result

    @contextmanager
    def _paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def _bind(self, x: Tensor, node: Node) -> None:
        place = _Place.of(x)
        self._known[id(x), place] = entry = node, len(self._writes[place.storage]), x
        self._known.setdefault(place, entry)

    def _constant(self, x: Tensor) -> Node:
        """One node for equal small constants, and for a large one until it is written to."""
        if x.layout != torch.strided:
            return graph.constant(x.detach())
        is_small = x.numel() <= _SMALL
        key = (
            (x.dtype, x.device, x.shape, repr(x.tolist()))
            if is_small
            else (_Place.of(x), version_of(x))
        )
        if key not in self._constants:
            self._constants[key] = graph.constant(x.detach().clone()), x
        return self._constants[key][0]

    def _record(self, call: calls.Call, result: Any, dtypes: list[Any]) -> list[Node]:
        """The nodes of a call on tensors of these `dtypes`, or those of an equal earlier one."""
        source_dtype = dtypes[0] if dtypes else None
        if calls.is_random(call.op):
            return operations.nodes(call, result, source_dtype, self._random_inputs)
        args = calls.nodes_in(call.arguments)
        signature = (call.op, call.dtype, *dtypes, repr(call.filled([...] * len(args))))
        if (signature, *args) not in self._done:
            nodes = operations.nodes(call, result, source_dtype, frozenset())
            if torch.is_tensor(result):
                nodes[0].signature = (signature, result.shape)
            self._done[signature, *args] = nodes
        return self._done[signature, *args]


def _overlay(old: Node, addresses: Tensor, written: Node, written_addresses: Tensor) -> Node:
    """`old` after `written` was stored at its addresses."""
    slot = torch.full((int(max(addresses.max(), written_addresses.max())) + 1,), -1)
    slot[written_addresses.reshape(-1)] = torch.arange(written.size)
    hit = slot[addresses] >= 0
    source = slot[addresses].clamp(min=0)

    def run(old: Any, new: Any) -> Tensor:
        old, new = torch.as_tensor(old), torch.as_tensor(new)
        moved = new.reshape(-1).index_select(0, source.reshape(-1).to(old.device))
        return torch.where(hit.to(old.device), moved.reshape(source.shape), old)

    both = [old, written]
    return Node("assignment", old.shape, run, both, None, Op.MOVE, both, (), [Moved(both, run)])


class _Watcher(TorchFunctionMode):
    """Catches the ways of reading a tensor that the dispatcher never sees."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(fn, "__name__", "")
        if name == "__getitem__":
            return self._index(*args)
        read = args if name in _READERS else ()
        if name in _BUILDERS:
            read = [x for x in (*args, *(kwargs or {}).values()) if isinstance(x, list | tuple)]
        if any(map(self._recorder.varies, tree_leaves(read))):
            raise UntraceableError
        return fn(*args, **(kwargs or {}))

    def _index(self, table: Tensor, index: Any) -> Tensor:
        """`table[index]`. Torch would read an index without axes as a Python number."""
        parts = index if isinstance(index, tuple) else (index,)
        if any(
            isinstance(x, list) and any(map(self._recorder.varies, tree_leaves(x))) for x in parts
        ):
            raise UntraceableError
        is_number = [
            self._recorder.varies(x) and x.ndim == 0 and x.dtype != torch.bool for x in parts
        ]
        if not any(is_number):
            return table[index]
        pairs = list(zip(parts, is_number, strict=True))
        shape = table[tuple(0 if flag else x for x, flag in pairs)].shape
        return table[tuple(x[None] if flag else x for x, flag in pairs)].reshape(shape)
