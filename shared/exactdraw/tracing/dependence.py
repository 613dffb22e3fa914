"""The range of a site's elements on which each element of a graph may depend.

The ranges come from the operations, never from the current values, so a dependence that a `where`
hides today is still found. An operation that the adapter does not describe mixes everything.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.tracing.graph import Axes, Moved, Node, ancestry


class Reach(NamedTuple):
    """The units that each element of a node may depend on: `first` to `last`, or none.

    The arrays are NumPy's unless the host is tracing the indices of a gather.
    """

    first: Array
    last: Array
    cause: str | None
    """The operation at which different units first met."""


class _Label(NamedTuple):
    # Two stacked arrays, (units - first, last + 1): 0 means none, and `maximum` merges ranges.
    ends: Array
    cause: str | None = None
    shuffled_by: str | None = None


def reach(
    be: Backend, outputs: Sequence[Node], keys: Collection[Any], units: int, unit: int
) -> list[Reach]:
    """Follow the inputs `keys`, each `units` runs of `unit` elements, through to `outputs`."""
    labels: dict[Node, _Label] = {}

    def parents(node: Node) -> Iterable[Node]:
        for link in _links(node):
            sources = link.sources if isinstance(link, Moved) else [link.source]
            yield from (source for source in sources if not source.inputs.isdisjoint(keys))

    for node in ancestry(outputs, parents):
        if node.run is None:
            index = np.arange(units * unit, dtype=np.int32).reshape(node.shape) // unit
            labels[node] = _Label(np.stack([units - index, index + 1]))
        else:
            labels[node] = _merge(be, node, labels, units)
    ends = [_spread(labels[node].ends, node) for node in outputs]
    return [
        Reach(units - end[0].reshape(-1), end[1].reshape(-1) - 1, labels[node].cause)
        for node, end in zip(outputs, ends, strict=True)
    ]


def _links(node: Node) -> Sequence[Axes | Moved]:
    if node.links is None:
        return [Axes(arg, (None,) * len(arg.shape)) for arg in node.args]
    return node.links


def _merge(be: Backend, node: Node, labels: dict[Node, _Label], units: int) -> _Label:
    parts = [_Label(np.zeros((2,) + (1,) * len(node.shape), np.int32))]
    for link in _links(node):
        if isinstance(link, Moved):
            parts.append(_follow_move(be, node, link, labels))
        elif link.source in labels:
            label = labels[link.source]
            parts.append(label._replace(ends=_line_up(label.ends, link.targets, len(node.shape))))
    ends = reduce(lambda a, b: namespace(a, b).maximum(a, b), (part.ends for part in parts))
    cause = next((part.cause for part in parts if part.cause), None)
    shuffled_by = next((part.shuffled_by for part in parts if part.shuffled_by), None)
    if cause is None and isinstance(ends, np.ndarray) and (ends.sum(axis=0) > units + 1).any():
        cause = f"{node.name} after {shuffled_by}" if shuffled_by else node.name
    return _Label(ends, cause, shuffled_by)


def _line_up(ends: Array, targets: tuple[int | None, ...], ndim: int) -> Array:
    mixed = tuple(k + 1 for k, target in enumerate(targets) if target is None)
    ends = ends.max(axis=mixed, initial=0) if mixed else ends
    kept = [target for target in targets if target is not None]
    sizes = dict(zip(kept, ends.shape[1:], strict=True))
    ends = ends.transpose(0, *(1 + np.argsort(kept)).tolist())
    return ends.reshape(2, *(sizes.get(axis, 1) for axis in range(ndim)))


def _follow_move(be: Backend, node: Node, link: Moved, labels: dict[Node, _Label]) -> _Label:
    """Number the elements of the sources from 1, and see where the operation puts each."""
    numbered, tables, total = [], [np.zeros((2, 1), np.int32)], 0
    for source in link.sources:
        numbered.append((np.arange(source.size, dtype=np.int32) + total + 1).reshape(source.shape))
        ends = labels[source].ends if source in labels else np.int32(0)
        tables.append(_spread(ends, source).reshape(2, source.size))
        total += source.size
    origin = link.rearrange(*numbered)
    if be.is_concrete(origin):
        origin = be.to_numpy(origin)
    xp = namespace(origin, *tables)
    ends = xp.concat(tables, axis=1)[:, xp.clip(origin, 0, total)]
    known = [labels[source] for source in link.sources if source in labels]
    shuffled_by = next((label.shuffled_by for label in known if label.shuffled_by), None)
    return _Label(
        ends,
        next((label.cause for label in known if label.cause), None),
        shuffled_by or (None if node.summands else node.name),
    )


def _spread(ends: Array, node: Node) -> Array:
    return namespace(ends).broadcast_to(ends, (2, *node.shape))


def namespace(*arrays: Array) -> Any:
    """NumPy, unless one of the arrays is being traced by the host."""
    traced = (x for x in arrays if not isinstance(x, np.ndarray | np.generic))
    return next((x.__array_namespace__() for x in traced), np)


def split_sums(node: Node, keys: Collection[Any]) -> list[tuple[Node, Any]]:
    """Weighted nodes with the same total as `node`, apart from what is free of the inputs `keys`.

    A log density is only ever summed, so a `sum` at its end joins nothing. Other linear steps are
    undone only on the way to one, as their large parts may cancel.
    """

    def parts(node: Node) -> list[tuple[Node, Any]]:
        return [pair for pair in node.summands if not pair[0].inputs.isdisjoint(keys)]

    hides_sum: dict[Node, bool] = {}
    order = ancestry([node], lambda node: (part for part, _ in parts(node)))
    for each in order:
        hides_sum[each] = any(hides_sum[part] or part.size > each.size for part, _ in parts(each))
    weights: dict[Node, Any] = {node: 1.0}
    for each in reversed(order):
        if each in weights and hides_sum[each]:
            outer = weights.pop(each)
            for part, inner in parts(each):
                weights[part] = weights.get(part, 0) + outer * inner
    return list(weights.items())
