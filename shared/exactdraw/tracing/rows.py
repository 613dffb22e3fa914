"""Some rows of a node, computed without the others."""

from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import line_up, origins
from exactdraw.tracing.graph import Axes, Moved, Node
from exactdraw.tracing.operations import Op


class Leaf(NamedTuple):
    """Where a restriction stops: a node that is computed whole, and the place read for each row."""

    node: Node
    places: np.ndarray
    """-1 for a row that reads nothing here."""


class Restriction:
    """Pushes a choice of rows up through elementwise operations and copies.

    Two rows that read equal values at all the `leaves` are equal.
    """

    def __init__(self, be: Backend, node: Node, rows: np.ndarray, like: Array) -> None:
        self._be = be
        self._like = like
        self._done: dict[tuple[Node, bytes], Node] = {}
        self.leaves: list[Leaf] = []
        self.node = self._restrict(node, rows)
        """The vector of those rows."""

    def _restrict(self, node: Node, rows: np.ndarray) -> Node:
        key = (node, rows.tobytes())
        if key not in self._done:
            self._done[key] = self._build(node, rows)
        return self._done[key]

    def _build(self, node: Node, rows: np.ndarray) -> Node:
        links = graph.links_of(node) if node.run and node.size > 1 else ()
        if links and node.is_elementwise:
            sources: Any = graph.broadcasting(node.args, len(node.shape))
            args = [self._restrict(link.source, _through(link, node, rows)) for link in sources]
            return Node(node.name, rows.shape, node.run, args)
        if len(links) == 1 and isinstance(links[0], Axes) and node.op is Op.COPY:
            return self._restrict(links[0].source, _through(links[0], node, rows))
        if links and isinstance(links[0], Moved) and node.op in (Op.COPY, Op.MOVE):
            numbers = origins(self._be, links[0])
            if numbers is not None and numbers.all():
                return self._join(links[0], np.where(rows < 0, 0, numbers[rows]))
        self.leaves.append(Leaf(node, rows))
        xp = self._be.xp

        def take(array: Array) -> Array:
            flat = xp.reshape(self._be.asarray(array), (-1,))
            if node.size == 1:
                return xp.broadcast_to(flat, rows.shape)
            return flat[self._be.asarray(np.maximum(rows, 0), self._like, dtype=xp.int32)]

        return Node("rows", rows.shape, take, [node])

    def _join(self, link: Moved, numbers: np.ndarray) -> Node:
        """The rows that have these `numbers` among the elements of the sources."""
        xp = self._be.xp
        ends = np.cumsum([source.size for source in link.sources])
        which = np.searchsorted(ends, numbers)
        used = np.unique(which[numbers > 0]).tolist() or [0]
        parts = []
        for k in used:
            own = numbers - 1 - (ends[k] - link.sources[k].size)
            parts.append(
                self._restrict(link.sources[k], np.where((which == k) & (numbers > 0), own, -1))
            )

        def choose(*arrays: Array) -> Array:
            chosen = arrays[0]
            for k, array in zip(used[1:], arrays[1:], strict=True):
                chosen = xp.where(self._be.asarray(which == k, self._like) > 0, array, chosen)
            return chosen

        return Node("rows", numbers.shape, choose, parts)


def _through(link: Axes, node: Node, rows: np.ndarray) -> np.ndarray:
    """The elements of the source of `link` that broadcast to these rows of `node`."""
    places = np.arange(link.source.size).reshape(link.source.shape)
    spread = np.broadcast_to(line_up(np, places, link, len(node.shape)), node.shape)
    return np.where(rows < 0, -1, spread.reshape(-1)[rows])
