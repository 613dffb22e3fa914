"""The graph into which an adapter translates a traced computation."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend, Shape
from exactdraw.tracing.operations import Op

Inputs = Mapping[Any, Array]

_serial = count()
# Work on this many elements is repeated rather than passed around.
_CHEAP = 64


class Axes(NamedTuple):
    """Axis k of `source` lines up with axis `targets[k]` of the result, or is mixed if None."""

    source: "Node"
    targets: tuple[int | None, ...]


class Moved(NamedTuple):
    """Each element of the result is a copy of one element of the `sources`, or a constant."""

    sources: Sequence["Node"]
    rearrange: Callable[..., Any]
    """Does to integer arrays like the sources, given the `indices`, what the operation does."""
    indices: Sequence["Node"] = ()
    lookup: Axes | None = None
    """What holds of the only source whatever the indices are."""


class Scattered(NamedTuple):
    """Each element of `source` goes into one element of the result."""

    source: "Node"
    destinations: Callable[..., Any]
    """Given the `indices`, the flat position of each element in the result, or -1 for none."""
    indices: Sequence["Node"] = ()


Link = Axes | Moved | Scattered


class Pole(NamedTuple):
    """The `value` of one of a function's arguments at which its slope is infinite."""

    argument: int
    value: float


@dataclass(eq=False, repr=False)
class Node:
    """One array: an input, a constant `value`, or `run` applied to `args`.

    `run` and `args` compute the array. `op`, `operands`, `controls` and `links` describe it.
    """

    name: str
    shape: Shape
    run: Callable[..., Any] | None = None
    args: Sequence["Node"] = ()
    value: Any = None
    op: Op = Op.OTHER
    operands: Sequence["Node"] = ()
    controls: Sequence["Node"] = ()
    """What steers the operation, such as indices or a condition."""
    links: Sequence[Link] | None = None
    """How the elements depend on those of earlier nodes. None means that all may meet all."""
    inputs: frozenset[Any] = frozenset()
    """The keys of the inputs that it depends on."""
    is_elementwise: bool = False
    """Whether `run` works on arguments of any one shape, each element on its own."""
    signature: Hashable = None
    """Equal for nodes whose `run` does the same, and None if that is not known."""
    pole: Pole | None = None
    serial: int = field(default_factory=lambda: next(_serial))

    def __post_init__(self) -> None:
        self.inputs = self.inputs.union(*(arg.inputs for arg in self.args))

    @property
    def key(self) -> str:
        """The key under which the node's array may be given among the inputs."""
        return f"<node {self.serial}>"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.run is None and not self.inputs

    def depends_on(self, keys: Collection[Any]) -> bool:
        return not self.inputs.isdisjoint(keys)


ALL_INPUTS = Node("inputs", ())
"""As an argument, it passes the whole mapping of inputs to a node's `run`."""


def input_node(key: Hashable, shape: Shape) -> Node:
    return Node("input", shape, value=key, inputs=frozenset([key]))


def constant(value: Any) -> Node:
    return Node("constant", tuple(getattr(value, "shape", ())), value=value)


def elementwise(
    name: str, run: Callable[..., Any], *args: Node, op: Op = Op.OTHER, controls: int = 0
) -> Node:
    """The node of a function that broadcasts. Its first `controls` arguments steer it."""
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    links = broadcasting(args, len(shape))
    node = Node(name, shape, run, args, None, op, args[controls:], args[:controls], links)
    node.is_elementwise = True
    node.signature = run
    return node


def known(be: Backend, node: Node) -> np.ndarray | None:
    """The values of a constant that Python can read, and None for any other node."""
    if not (node.is_constant and be.is_concrete(node.value)):
        return None
    is_plain = isinstance(node.value, int | float | np.ndarray | np.generic)
    return np.asarray(node.value) if is_plain else be.to_numpy(node.value)


def broadcasting(sources: Iterable[Node], ndim: int) -> list[Link]:
    """The links of an elementwise operation."""
    return [Axes(source, tuple(range(ndim - len(source.shape), ndim))) for source in sources]


def mixing(source: Node, axes: Iterable[int], ndim: int) -> Axes:
    """The link of an operation along `axes`, which the result keeps (`cumsum`) or drops (`sum`)."""
    rank = len(source.shape)
    mixed = {axis % rank for axis in axes} if rank else set()
    kept = [axis for axis in range(rank) if axis not in mixed]
    targets = {axis: axis if ndim == rank else place for place, axis in enumerate(kept)}
    return Axes(source, tuple(targets.get(axis) for axis in range(rank)))


def links_of(node: Node) -> Sequence[Link]:
    """The node's links, which for an operation that is not described mix everything."""
    if node.links is None:
        return [Axes(arg, (None,) * len(arg.shape)) for arg in node.args]
    return node.links


def linked(node: Node) -> list[Node]:
    """The nodes on whose elements those of `node` depend directly."""
    return [
        source
        for link in links_of(node)
        for source in (link.sources if isinstance(link, Moved) else [link.source])
    ]


def ancestry(
    outputs: Iterable[Node], parents: Callable[[Node], Iterable[Node]] = lambda node: node.args
) -> list[Node]:
    """The `outputs` and all that they come from, each after its parents."""
    found = set()
    waiting = list(outputs)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            waiting.extend(parents(node))
    return sorted(found, key=lambda node: node.serial)


def downstream(
    outputs: Iterable[Node], keys: Collection[Any], parents: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """The part of the `ancestry` that depends on the inputs `keys`."""

    def depending(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node.depends_on(keys)]

    return ancestry(depending(outputs), lambda node: depending(parents(node)))


def drop_idle_selections(be: Backend, outputs: Iterable[Node]) -> None:
    """Turn each `where` that always takes the same side, as a passed check does, into that side."""
    for node in ancestry(outputs):
        condition = known(be, node.controls[0]) if node.op is Op.SELECT else None
        if condition is None or (condition.any() and not condition.all()):
            continue
        taken = node.operands[0 if condition.all() else 1]
        if taken.shape == node.shape and taken.inputs and taken in node.args:
            node.run = node.signature = _identity
            node.args = node.operands = [taken]
            node.op = Op.COPY
            node.controls = ()
            node.links = broadcasting([taken], len(node.shape))


def _identity(x: Array) -> Array:
    return x


def work(outputs: Iterable[Node]) -> int:
    """The number of elements computed on the way to `outputs`, as a measure of their cost."""
    return sum(node.size for node in ancestry(outputs))


def fixed_parts(outputs: Iterable[Node], changing: Collection[Any]) -> list[Node]:
    """The costly nodes under `outputs` that need no update when only the inputs `changing` do."""
    waiting = [
        arg
        for node in downstream(outputs, changing, lambda node: node.args)
        for arg in node.args
        if not arg.depends_on(changing)
    ]
    found = set()
    while waiting:
        node = waiting.pop()
        if node.run is None or node in found:
            continue
        if node.op is Op.COPY and node.size > node.operands[0].size:
            waiting += node.args  # A broadcast is cheaper to repeat than to store.
        elif node.shape and work([node]) > _CHEAP:
            found.add(node)
    return sorted(found, key=lambda node: node.serial)


def evaluate(outputs: Sequence[Node], inputs: Inputs) -> list[Array]:
    """Compute `outputs`, and nothing that they do not need."""
    arrays: dict[Node, Any] = {ALL_INPUTS: inputs}
    for node in ancestry(outputs, lambda node: () if node.key in inputs else node.args):
        if node.key in inputs:
            arrays[node] = inputs[node.key]
        elif node.run is not None:
            arrays[node] = node.run(*(arrays[arg] for arg in node.args))
        elif node is not ALL_INPUTS:
            arrays[node] = inputs[node.value] if node.inputs else node.value
    return [arrays[node] for node in outputs]
