"""Dependence through indices that are known only when the graph runs, as in `mu[z]`.

Each element gets the range of the input's units on which it depends, as arrays of the host. Where
every range holds one unit at most, the ranges serve as segment ids.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import line_up, numbered
from exactdraw.tracing.graph import Axes, Inputs, Link, Moved, Node


class Range(NamedTuple):
    """The first and last unit under each element. With none, first is past last, which is -1."""

    first: Array
    last: Array


def has_lookup(be: Backend, outputs: Sequence[Node], key: Any) -> bool:
    """Whether the input `key` is looked up by varying indices, none of which depend on it."""
    indices = [
        index
        for node in graph.downstream(outputs, [key], graph.linked)
        for link in graph.links_of(node)
        if isinstance(link, Moved)
        for index in link.indices
        if graph.known(be, index) is None
    ]
    return bool(indices) and not any(index.depends_on([key]) for index in indices)


def ranges(
    be: Backend, outputs: Sequence[Node], key: Any, units: Array, inputs: Inputs
) -> list[Range]:
    """The flat range of each of the `outputs`, where `units` numbers the elements of `key`."""
    xp = be.xp
    beyond = int(xp.iinfo(units.dtype).max)
    # A label is (beyond - first, last + 1), so that 0 means none and `maximum` merges ranges.
    labels: dict[Node, list[Array]] = {}
    for node in graph.downstream(outputs, [key], graph.linked):
        if node.run is None:
            labels[node] = [beyond - units, units + 1]
            continue
        parts = [_follow(be, node, link, labels, inputs) for link in graph.links_of(node)]
        ends = zip(*(part for part in parts if part), strict=True)
        labels[node] = [xp.broadcast_to(reduce(xp.maximum, end), node.shape) for end in ends]
    flat = ([xp.reshape(end, (-1,)) for end in labels[node]] for node in outputs)
    return [Range(beyond - first, last - 1) for first, last in flat]


def _follow(
    be: Backend, node: Node, link: Link, labels: dict[Node, list[Array]], inputs: Inputs
) -> list[Array]:
    xp = be.xp
    if isinstance(link, Moved):
        return _follow_move(be, link, labels, inputs)
    if link.source not in labels:
        return []
    if not isinstance(link, Axes):
        return [xp.max(end) for end in labels[link.source]]
    mixed = tuple(axis for axis, target in enumerate(link.targets) if target is None)
    ends = (xp.max(end, axis=mixed) if mixed else end for end in labels[link.source])
    return [line_up(xp, end, link, len(node.shape)) for end in ends]


def _follow_move(
    be: Backend, link: Moved, labels: dict[Node, list[Array]], inputs: Inputs
) -> list[Array]:
    xp = be.xp
    like = next((labels[source][0] for source in link.sources if source in labels), None)
    if like is None:
        return []
    numbers = [be.asarray(array, like) for array in numbered(link.sources)]
    origins = link.rearrange(*numbers, *graph.evaluate(link.indices, inputs))
    found = []
    for side in range(2):
        table = [be.asarray([0], like)]
        for source, blank in zip(link.sources, numbers, strict=True):
            table.append(xp.reshape(labels[source][side] if source in labels else 0 * blank, (-1,)))
        joined = xp.concat(table)
        found.append(joined[xp.clip(be.asarray(origins, like), 0, joined.shape[0] - 1)])
    return found
