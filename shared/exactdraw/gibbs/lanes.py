"""The elements of a site that can be updated at once, and the conditional of each.

If no term of the log density reaches over more than w consecutive units of a site, then units w
apart are conditionally independent. So the site falls into w colours, which take turns, and the
units of one colour are the lanes of one vectorised update. A plate has one colour, a random walk
two, and a site that cannot be analysed has as many colours as units.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import Any

import numpy as np

from exactdraw.backend import Array, State
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.sites import Field
from exactdraw.tracing.dependence import Reach, namespace, reach, split_sums
from exactdraw.tracing.graph import Program


class Lanes:
    """Sites of one shape in units of `unit` elements, with all their terms but `without`."""

    def __init__(
        self, model: Model, names: Sequence[str], unit: int = 1, without: Collection[Field] = ()
    ) -> None:
        self.model, self.be, self.unit = model, model.be, unit
        self.shape = model.sites[names[0]].shape
        self.units = model.size(names[0]) // unit
        terms = [(model.nodes[field], 1.0) for field in model.terms(names, without)]
        self._reaches: list[Reach] = []
        if self.units > 1:
            terms = [part for node, _ in terms for part in split_sums(node, names)]
            self._reaches = reach(self.be, [node for node, _ in terms], names, self.units, unit)
        self._program = Program([node for node, _ in terms])
        self._weights = [weight for _, weight in terms]
        self.work = self._program.work

        spans = [(r.last - r.first + 1).max(initial=1) for r in self._reaches]
        colours = reduce(namespace(*spans).maximum, spans, np.int32(1))
        known = isinstance(colours, np.generic)
        self.colours: Any = int(colours) if known else colours
        """An array if the host traces the indices of a gather, and otherwise an int."""
        self.count = -(-self.units // int(colours)) if known else self.units
        self.independent = known and self.colours == 1
        self.cause = next((r.cause for r in self._reaches if r.cause), None)

    def each_colour(self, update: Callable[[Any, State], State], state: State) -> State:
        """Pass `state` through `update(colour, state)` for every colour."""
        if self.independent:
            return update(None, state)
        return self.be.while_loop(
            lambda loop: loop[0] < self.colours,
            lambda loop: (loop[0] + 1, update(*loop)),
            (self.model.arange(1)[0], state),
        )[1]

    def live(self, colour: Any) -> Array:
        """Which lanes hold a unit: the last ones may lie past the end of the site."""
        index = self.model.arange(self.count)
        return index >= 0 if self.independent else colour + self.colours * index < self.units

    def take(self, array: Array, colour: Any) -> Array:
        """The lanes of an array that broadcasts to the site: (count,), or (count, unit)."""
        xp = self.be.xp
        rows = xp.reshape(xp.broadcast_to(array, self.shape), self._layout(self.units))
        if self.independent:
            return rows
        index = colour + self.colours * self.model.arange(self.count)
        return rows[xp.clip(index, max=self.units - 1)]

    def put(self, array: Array, colour: Any, lanes: Array) -> Array:
        """`array` with the units of one colour replaced."""
        xp = self.be.xp
        rows = xp.astype(lanes, array.dtype, copy=False)
        if not self.independent:
            index = self.model.arange(self.units)
            chosen = index % self.colours == colour
            rows = xp.where(
                chosen if self.unit == 1 else chosen[:, None],
                rows if self.count == 1 else rows[index // self.colours],
                xp.reshape(array, self._layout(self.units)),
            )
        return xp.reshape(rows, self.shape)

    def log_density(self, values: Values, colour: Any) -> Array:
        """Each lane's conditional log density, up to a constant. It may be NaN."""
        total = self.model.zeros(self.count)
        for k, term in enumerate(self.model.run(self._program, values)):
            part = self._sum_by_lane(self.be.xp.reshape(term, (-1,)), k, colour)
            weight = self._weights[k]
            total = total + (part if isinstance(weight, float) and weight == 1 else weight * part)
        return total

    def _layout(self, units: int) -> tuple[int, ...]:
        return (units,) if self.unit == 1 else (units, self.unit)

    def _sum_by_lane(self, term: Array, k: int, colour: Any) -> Array:
        be, xp = self.be, self.be.xp
        if self.count == 1:
            return xp.sum(term)
        first, last, _ = self._reaches[k]
        if self.independent and (grid := _grid(first, self.units)):
            return (
                term if grid == (1, self.units, 1) else xp.sum(xp.reshape(term, grid), axis=(0, 2))
            )
        lane, last = (be.asarray(x, term, dtype=int) for x in (first, last))
        if not self.independent:
            lane = (lane - colour + self.colours - 1) // self.colours
            lane = xp.where(colour + self.colours * lane <= last, lane, self.count)
        return be.segment_sum(term, lane, self.count + 1)[:-1]


def _grid(ids: Array, units: int) -> tuple[int, int, int] | None:
    """The shape in which `ids` count along the middle axis, if any: a sum then beats a scatter."""
    run = int(np.argmax(ids != 0)) if ids.size else 0
    if run == 0 or ids.size % (units * run):
        return None
    shape = (ids.size // (units * run), units, run)
    return shape if (ids.reshape(shape) == np.arange(units)[:, None]).all() else None


def valid(xp: Any, log_density: Array) -> Array:
    """-inf in place of NaN and +inf, which overflow or a point outside a support gives."""
    return xp.where(log_density < xp.inf, log_density, -xp.inf)
