"""A torch function as a graph of the core.

Only operations that depend on the inputs are recorded. All else runs once and leaves a constant,
so a model may do what it likes with its data.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from exactdraw.backend import Array, Shape
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Moved, Node
from exactdraw_pyro.infer import operations
from exactdraw_pyro.infer.operations import UntraceableError

_SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "empty_like"}
_SHAPE_ONLY |= {"new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"}
_READERS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "apply_"}
_BUILDERS = {"tensor", "as_tensor", "asarray", "new_tensor"}


def trace(fn: Callable[[Any], Any], inputs: dict[Any, Array], *, differentiable: bool) -> Any:
    """What `fn` returns, with a node for each array or number.

    A graph that is not `differentiable` leaves out `detach`.
    """
    inputs = {key: x.detach().clone() for key, x in inputs.items()}
    recorder = _Recorder(differentiable)
    for key, x in inputs.items():
        x.requires_grad_(differentiable and x.is_floating_point())
        recorder.bind(x, graph.input_node(key, tuple(x.shape)))
    with torch.set_grad_enabled(differentiable), _Watcher(recorder), recorder:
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

    @classmethod
    def of(cls, x: Array) -> "_Place":
        return cls(
            x.untyped_storage()._cdata, x.dtype, tuple(x.shape), x.stride(), x.storage_offset()
        )

    def addresses(self) -> Array:
        extent = sum((n - 1) * step for n, step in zip(self.shape, self.stride, strict=True))
        return torch.arange(self.offset + extent + 1).as_strided(
            self.shape, self.stride, self.offset
        )


class _Recorder(TorchDispatchMode):
    def __init__(self, differentiable: bool) -> None:
        super().__init__()
        self._differentiable = differentiable
        self._writes: dict[int, list[tuple[Node, _Place]]] = defaultdict(list)
        """For each storage that varies, what was written into it in place."""
        self._known: dict[Any, tuple[Node, int, Array]] = {}
        """By identity and by place: a tensor's node, the writes it has seen, and the tensor."""
        self._done: dict[Any, list[Node]] = {}

    def varies(self, x: Any) -> bool:
        return (
            torch.is_tensor(x)
            and x.layout == torch.strided
            and _Place.of(x).storage in self._writes
        )

    def bind(self, x: Array, node: Node) -> None:
        place = _Place.of(x)
        self._known[id(x), place] = entry = node, len(self._writes[place.storage]), x
        self._known.setdefault(place, entry)

    def node(self, x: Array) -> Node:
        if not self.varies(x):
            return graph.constant(x.detach().clone())
        place = _Place.of(x)
        entry, writes = (
            self._known.get((id(x), place), self._known.get(place)),
            self._writes[place.storage],
        )
        if entry is None and not writes:
            raise UntraceableError
        node, seen, _ = entry or (graph.constant(x.detach().clone()), 0, x)
        for written, written_place in writes[seen:]:
            node = _overlay(node, place.addresses(), written, written_place.addresses())
        self.bind(x, node)
        return node

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        varying = any(map(self.varies, tree_leaves((args, kwargs)))) and name not in _SHAPE_ONLY
        if not (varying or operations.is_random(op)):
            return op(*args, **kwargs)
        names = (argument.name for argument in op._schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        replay, given = operations.normal_form(op, given)
        arguments = tree_map_only(torch.Tensor, self.node, given)
        operations.require_traceable(op, given, arguments)
        result = op(*args, **kwargs)
        outputs = [x for x in tree_leaves(result) if torch.is_tensor(x)]
        same = op.is_view and [*map(_Place.of, outputs)] == [_Place.of(args[0])]
        if same and not (name == "detach" and self._differentiable):
            nodes = operations.nodes_in(arguments)[:1]
        else:
            nodes = self._record(replay, arguments, outputs)
        if op._schema.is_mutable and torch.Tag.inplace_view not in op.tags:
            self._writes[_Place.of(result).storage].append((nodes[0], _Place.of(result)))
        for x, node in zip(outputs, nodes, strict=True):
            self.bind(x, node)
        return result

    def _record(self, op: Any, arguments: Any, outputs: list[Array]) -> list[Node]:
        """The nodes of an operation, or those of an earlier one that is sure to be equal."""
        leaves, spec = tree_flatten(arguments)
        signature = op, str(spec), *map(_identity, leaves), *(x.dtype for x in outputs)
        if operations.is_random(op) or signature not in self._done:
            self._done[signature] = operations.nodes(op, arguments, outputs)
        return self._done[signature]


def _identity(leaf: Any) -> Any:
    if isinstance(leaf, Node) and leaf.is_constant and leaf.size == 1:
        return leaf.shape, leaf.value.dtype, repr(leaf.value.item())
    return leaf if isinstance(leaf, Node) else repr(leaf)


def _overlay(old: Node, addresses: Array, written: Node, written_addresses: Array) -> Node:
    """`old` after `written` was stored at its addresses."""
    slot = torch.full((int(max(addresses.max(), written_addresses.max())) + 1,), -1)
    slot[written_addresses.reshape(-1)] = torch.arange(written.size)
    hit, source = slot[addresses] >= 0, slot[addresses].clamp(min=0)

    def run(old: Any, new: Any) -> Array:
        old, new = torch.as_tensor(old), torch.as_tensor(new)
        return torch.where(
            hit.to(old.device),
            new.reshape(-1)
            .index_select(0, source.reshape(-1).to(old.device))
            .reshape(source.shape),
            old,
        )

    return Node("assignment", old.shape, run, [old, written], links=[Moved([old, written], run)])


class _Watcher(TorchFunctionMode):
    """Catches the ways of reading a tensor that the dispatcher never sees."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(fn, "__name__", "")
        read = args if name in _READERS else ()
        if name in _BUILDERS:
            read = [x for x in args if isinstance(x, list | tuple)]
        if any(map(self._recorder.varies, tree_leaves(read))):
            raise UntraceableError
        return fn(*args, **(kwargs or {}))
