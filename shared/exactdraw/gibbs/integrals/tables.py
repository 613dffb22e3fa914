"""The log weights of the joint states of discrete elements, cell by cell.

The elements of a cell take their joint states one after another, in every cell at once.
"""

import math
from collections.abc import Sequence

import numpy as np

from exactdraw.backend import Array
from exactdraw.gibbs.candidates import Candidates, Window
from exactdraw.gibbs.integrals import duplicates
from exactdraw.gibbs.integrals.duplicates import Rows
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.structure import Layout
from exactdraw.model.summing import SegmentSum
from exactdraw.tracing import graph


def radices(layout: Layout, candidates: Candidates) -> list[int]:
    """How many values each place in a cell takes."""
    counts = np.where(layout.cells < 0, 1, candidates.counts[layout.cells])
    return counts.max(axis=(0, 1)).tolist()


class Tables:
    """The tables of one lane of each of the `kinds`."""

    def __init__(self, elements: Elements, layout: Layout, candidates: Candidates) -> None:
        self._elements = elements
        self._model = model = elements.model
        self._layout = layout
        self._candidates = candidates
        self.states = math.prod(radices(layout, candidates))
        digits = np.unravel_index(np.arange(self.states), radices(layout, candidates))
        self.digits = np.stack(digits, axis=-1)
        """The number of each place's candidate in each state."""
        if candidates.has_windows:
            self.kinds = duplicates.every_lane(elements, layout)
        else:
            self.kinds = duplicates.kinds_of_lane(elements, layout, candidates.ends)
        self._shape = (layout.steps, len(self.kinds.examples))
        self._sums = {
            rows.term: SegmentSum(model, rows.cells, math.prod(self._shape))
            for rows in self.kinds.rows
        }
        self._by_cell = SegmentSum(
            model, layout.places // layout.width, layout.steps * layout.lanes
        )
        self.work = graph.work(term.node for term in self._sums)

    def table(self, values: Values, window: Window) -> tuple[Array, Array]:
        """Log weights of (step, previous state, state, kind), and the offset of each kind."""
        model = self._model
        xp = model.be.xp
        layout = self._layout
        digits = self.digits[:, layout.places % layout.width]
        own = self._scores(
            values, window, digits, [r for r in self.kinds.rows if not r.is_transition]
        )
        table = xp.moveaxis(own + self._impossible(window, digits), 0, 1)[:, None]
        if layout.steps == 1:
            return summing.valid(model, table), model.like

        # All even steps take one state and all odd steps another, which covers every transition.
        is_even = layout.places // layout.width // layout.lanes % 2 == 0
        pairs = np.where(is_even, digits[:, None], digits[None]).reshape(self.states**2, -1)
        scores = self._scores(
            values, window, pairs, [r for r in self.kinds.rows if r.is_transition]
        )
        scores = xp.moveaxis(xp.reshape(scores, (self.states, self.states, *self._shape)), 2, 0)
        step_is_even = model.array(np.arange(layout.steps) % 2 == 0)[:, None, None, None] > 0
        transitions = xp.where(step_is_even, xp.permute_dims(scores, (0, 2, 1, 3)), scores)
        table = summing.valid(model, table + transitions)
        # Measured from each step's best weight, the forward messages stay small.
        best = model.be.stop_gradient(xp.max(table, axis=(1, 2), keepdims=True))
        best = xp.where(best > -math.inf, best, 0.0)
        return table - best, xp.sum(best, axis=(0, 1, 2))

    def outside(self, values: Values) -> Array:
        """The total of the rows that rest on none of the elements."""
        model = self._model
        found = model.like
        for rows in self.kinds.rows:
            if rows.copies.any():
                (places,) = np.nonzero(rows.copies)
                (vector,) = summing.arrays(model, values, [rows.term])
                found = found + model.be.xp.sum(
                    vector[model.index(places)] * model.array(rows.copies[places])
                )
        return found

    def _scores(
        self, values: Values, window: Window, digits: np.ndarray, rows: Sequence[Rows]
    ) -> Array:
        """The total of some terms in each (step, kind), for each row of `digits`."""
        model = self._model
        terms = [each.term for each in rows]
        candidates, _ = self._candidates.at(window, model.array(digits))

        def score(candidate: Array) -> Array:
            vectors = summing.arrays(model, self._elements.put(values, candidate), terms)
            parts = (self._sums[term](vector) for term, vector in zip(terms, vectors, strict=True))
            return sum(parts, model.zeros(math.prod(self._shape)))

        return model.be.xp.reshape(model.map(score, candidates, self.work), (-1, *self._shape))

    def _impossible(self, window: Window, digits: np.ndarray) -> Array:
        """-inf for each (state, step, kind) that asks for a candidate which an element lacks."""
        model = self._model
        cells = self._layout.cells[:, self.kinds.examples]
        counts = np.where(cells < 0, 1, self._candidates.counts[cells])
        is_lacking = (self.digits[:, None, None] >= counts).any(axis=-1)
        found = model.array(np.where(is_lacking, -np.inf, 0.0)) if is_lacking.any() else model.like
        if not self._candidates.has_windows:
            return found
        _, log_weights = self._candidates.at(window, model.array(digits))
        return found + model.be.xp.reshape(
            model.be.vmap(self._by_cell)(log_weights), (-1, *self._shape)
        )
