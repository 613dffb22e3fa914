"""The graph into which an adapter translates a traced computation."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from exactdraw.backend import Array, Shape

_serial = count()
# Work on this many elements is repeated rather than passed around.
_CHEAP = 64


class Axes(NamedTuple):
    """Axis k of `source` lines up with axis `targets[k]` of the result, or is mixed if None."""

    source: "Node"
    targets: tuple[int | None, ...]


class Moved(NamedTuple):
    """Each element of the result is a copy of one element of the `sources`, or a constant.

    `rearrange` does to integer arrays of the sources' shapes what the operation does to them.
    """

    sources: Sequence["Node"]
    rearrange: Callable[..., Array]


@dataclass(eq=False)
class Node:
    """One array: an input, a constant `value`, or `run` applied to `args`."""

    name: str
    shape: Shape
    run: Callable[..., Any] | None = None
    args: Sequence["Node"] = ()
    value: Any = None
    links: Sequence[Axes | Moved] | None = None
    """How the elements depend on those of earlier nodes. None means that all may meet all."""
    summands: Sequence[tuple["Node", Any]] = ()
    """If the operation is linear: pairs whose weighted totals add up to this node's total."""
    inputs: frozenset[Any] = frozenset()
    """The keys of the inputs that it depends on."""
    serial: int = field(default_factory=lambda: next(_serial))

    def __post_init__(self) -> None:
        self.inputs = self.inputs.union(*(arg.inputs for arg in self.args))

    @property
    def key(self) -> str:
        return f"<node {self.serial}>"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.run is None and not self.inputs


def input_node(key: Any, shape: Shape) -> Node:
    return Node("input", shape, value=key, inputs=frozenset([key]))


def constant(value: Any) -> Node:
    return Node("constant", tuple(getattr(value, "shape", ())), value=value)


def broadcasting(sources: Iterable[Node], ndim: int) -> list[Axes]:
    """The links of an elementwise operation."""
    return [Axes(source, tuple(range(ndim - len(source.shape), ndim))) for source in sources]


def mixing(source: Node, axes: Iterable[int], ndim: int) -> Axes:
    """The link of an operation along `axes`, which the result keeps (`cumsum`) or drops (`sum`)."""
    rank = len(source.shape)
    mixed = {axis % rank for axis in axes} if rank else set()
    kept = count()
    return Axes(
        source,
        tuple(None if k in mixed else k if ndim == rank else next(kept) for k in range(rank)),
    )


def linear(kind: str | None, args: Sequence[Node], shape: Shape) -> list[tuple[Node, Any]]:
    """The summands of a "sum", "copy", "add", "sub", "neg", "mul" or "div"; none for others."""
    weights: Sequence[Any] = ()
    if kind == "sum":
        return [(args[0], 1.0)]
    if kind in ("mul", "div"):
        if kind == "mul" and args[0].is_constant:
            args = args[::-1]
        if args[1].is_constant and args[1].shape == ():
            weights = [args[1].value if kind == "mul" else args[1].value ** -1.0]
    elif kind is not None:
        weights = {"copy": [1], "neg": [-1], "add": [1, 1], "sub": [1, -1]}[kind]
    return [
        (arg, weight * (math.prod(shape) / max(arg.size, 1)))
        for arg, weight in zip(args, weights, strict=False)
    ]


def ancestry(
    outputs: Iterable[Node], parents: Callable[[Node], Iterable[Node]] = lambda node: node.args
) -> list[Node]:
    """The `outputs` and all that they come from, each after its parents."""
    found, waiting = set(), list(outputs)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            waiting.extend(parents(node))
    return sorted(found, key=lambda node: node.serial)


def fixed_parts(outputs: Iterable[Node], changing: Collection[Any]) -> list[Node]:
    """The costly nodes under `outputs` that need no update when only the inputs `changing` do."""
    waiting = [
        arg
        for node in ancestry(outputs)
        if not node.inputs.isdisjoint(changing)
        for arg in node.args
        if arg.inputs.isdisjoint(changing)
    ]
    found = set()
    while waiting:
        node = waiting.pop()
        if node.run is None or node in found:
            continue
        sources = [source for arg in node.args for source in arg.args or [arg]]
        if node.summands and node.size > max(source.size for source in sources):
            waiting += sources  # A broadcast is cheaper to repeat than to store.
        elif sum(part.size for part in ancestry([node])) > _CHEAP:
            found.add(node)
    return sorted(found, key=lambda node: node.serial)


class Program:
    """Computes some nodes from the inputs, and runs nothing that they do not need.

    A node's array may itself be among the inputs, under the node's `key`.
    """

    def __init__(self, outputs: Sequence[Node]) -> None:
        self._outputs = outputs
        self.work = max((node.size for node in ancestry(outputs)), default=1)
        """The size of the largest array on the way, as a measure of the cost."""

    def __call__(self, inputs: Mapping[Any, Array]) -> list[Array]:
        arrays: dict[Node, Any] = {}
        for node in ancestry(self._outputs, lambda node: () if node.key in inputs else node.args):
            if node.key in inputs:
                arrays[node] = inputs[node.key]
            elif node.run is not None:
                arrays[node] = node.run(*(arrays[arg] for arg in node.args))
            else:
                arrays[node] = inputs[node.value] if node.inputs else node.value
        return [arrays[node] for node in self._outputs]
