"""The full conditionals of some elements, and the colours in which they can be updated at once."""

from collections.abc import Callable, Sequence

import numpy as np

from exactdraw.backend import Array, State
from exactdraw.model import structure, summing
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Term
from exactdraw.model.sites import SCALAR, Kind
from exactdraw.model.summing import SegmentSum
from exactdraw.tracing import graph, lookups
from exactdraw.tracing.dependence import Incidence

_COLLIDE = "<lookups collide>"


class Conditionals:
    """Elements of one colour are conditionally independent, given all the others.

    Args:
        elements: what is to be updated.
        terms: the terms to count, if not all those on the elements.
    """

    def __init__(self, elements: Elements, terms: Sequence[Term] | None = None) -> None:
        self.elements = elements
        self._model = elements.model
        self.terms = list(elements.terms if terms is None else terms)
        self.work = graph.work(term.node for term in self.terms)
        incidences = [elements.incidence[term] for term in self.terms]
        neighbours = structure.neighbours(incidences, elements.size)
        self.colours = structure.colouring(neighbours, elements.size)
        self.turns = int(self.colours.max()) + 1
        self.by_lookup = self.turns == elements.size > 1 and self._has_lookup()
        """Whether indices known only as the model runs may make the elements independent."""
        self._sums = [self._summer(incidence) for incidence in incidences]

    def prepare(self, values: Values) -> Values:
        """`values` with the work that all evaluations of one update share."""
        model = self._model
        values = summing.prepare(model, values, self.terms, self.elements.names, self._is_summed)
        if not self.by_lookup:
            return values
        (name,) = self.elements.names
        units = model.index(np.arange(self.elements.size).reshape(model.sites[name].shape))
        ranges = lookups.ranges(model.be, [term.node for term in self.terms], name, units, values)
        xp = model.be.xp
        for term, (_, last) in zip(self.terms, ranges, strict=True):
            values[_ids(term)] = xp.where(last < 0, self.elements.size, last)
        values[_COLLIDE] = xp.any(xp.stack([xp.any(first < last) for first, last in ranges]))
        return values

    def log_densities(self, values: Values) -> Array:
        """The log conditional of each element, as long as only one colour has changed."""
        model = self._model
        size = self.elements.size
        found = model.zeros(size)
        vectors = summing.arrays(model, values, self.terms)
        for term, vector, summer in zip(self.terms, vectors, self._sums, strict=True):
            part = summer(vector)
            if self.by_lookup:
                looked_up = model.be.segment_sum(vector, values[_ids(term)], size + 1)[:-1]
                part = model.be.xp.where(values[_COLLIDE], part, looked_up)
            found = found + part
        return found

    def each_colour(
        self, values: Values, update: Callable[[Array, State], State], state: State
    ) -> State:
        """Pass `state` through `update(chosen, state)`, with each colour `chosen` in turn."""
        model = self._model
        xp = model.be.xp
        colours = model.index(self.colours)
        turns = model.index(self.turns)
        if self.turns == 1:
            return update(colours == 0, state)
        if self.by_lookup:
            colours = xp.where(values[_COLLIDE], colours, 0)
            turns = xp.where(values[_COLLIDE], turns, 1)
        return model.be.while_loop(
            lambda loop: loop[0] < turns,
            lambda loop: (loop[0] + 1, update(colours == loop[0], loop[1])),
            (model.index(0), state),
        )[1]

    def describe(self) -> str:
        """How the elements take turns, in plain words."""
        size = self.elements.size
        if size == 1:
            return "a single value"
        if self.turns == 1:
            return f"{size:,} conditionally independent elements, updated at once"
        if self.by_lookup:
            return f"{size:,} elements that are looked up by index, updated at once if no two meet"
        how = "one at a time" if self.turns == size else f"in {self.turns} interleaved groups"
        coupled = f" coupled by {self.elements.cause}" if self.elements.cause else ""
        return f"{size:,} elements{coupled}, updated {how}"

    def _is_summed(self, term: Term) -> bool:
        """Whether the conditional of some element adds up a long run of a term's rows."""
        incidence = self.elements.incidence[term]
        if incidence is None or self.turns == self.elements.size:
            return True
        return summing.is_long(self._model, np.bincount(incidence.indices).max(initial=0))

    def _has_lookup(self) -> bool:
        name, *others = self.elements.names
        site = self._model.sites[name]
        if others or site.kind not in (*SCALAR, Kind.COINS, Kind.INTEGER):
            return False
        nodes = [term.node for term in self.terms]
        return site.size == self.elements.size and lookups.has_lookup(self._model.be, nodes, name)

    def _summer(self, incidence: Incidence) -> Callable[[Array], Array]:
        """A function that gives each element the total of the rows that depend on it."""
        model = self._model
        size = self.elements.size
        if incidence is None or (size > 1 and incidence.nnz == incidence.shape[0] * size):
            return model.be.xp.sum
        widths = np.diff(incidence.indptr)
        if widths.max(initial=0) <= 1:
            ids = np.full(len(widths), -1)
            ids[widths > 0] = incidence.indices
            return SegmentSum(model, ids, size)
        if self.turns == size:
            return model.be.xp.sum
        rows = np.repeat(np.arange(len(widths)), widths)
        segment_sum = SegmentSum(model, incidence.indices, size)
        return lambda vector: segment_sum(vector[model.index(rows)])


def _ids(term: Term) -> str:
    return f"<ids of {term.node.key}>"
