"""Discrete sites summed out: independent labels, short rows, counts in a window, Markov chains.

The elements of a cell take their joint states one after another, in every cell at once, which gives
a table of log weights. A chain is summed by the forward algorithm and redrawn by backward sampling
(Chib 1996). A plate is a chain of one step.
"""

import math
from collections.abc import Collection

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.candidates import Candidates, Placement, Window
from exactdraw.gibbs.integrals.integral import Integral, Redraw
from exactdraw.gibbs.moments import Moments
from exactdraw.gibbs.update import Clock
from exactdraw.model import structure, summing
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Term
from exactdraw.model.structure import Layout
from exactdraw.model.summing import SegmentSum
from exactdraw.tracing import graph

_WIDEST_CELL = 8
# Several elements are summed together only up to this many evaluations of their terms.
_MOST_PASSES = 1024
_MOST_STATES = 256


class DiscreteSum(Integral):
    layout: Layout
    has_labels = True

    def __init__(self, elements: Elements, layout: Layout, candidates: Candidates) -> None:
        super().__init__(elements, layout)
        self._candidates = candidates
        self.is_whole = not candidates.has_windows
        radices = _radices(layout, candidates)
        self.states = math.prod(radices)
        self._is_chain = layout.steps > 1
        self.passes = self.states ** (2 if self._is_chain else 1)

        digits = np.stack(np.unravel_index(np.arange(self.states), radices), axis=-1)
        self._cell = layout.places // layout.width
        self._slot = layout.places % layout.width
        self._digits = digits
        # An empty place has one state, not as many as its neighbours in other cells.
        is_spurious = (layout.cells[None] < 0) & (digits[:, None, None] > 0)
        self._spurious = np.where(is_spurious.any(axis=-1), -np.inf, 0.0)

        cells = layout.steps * layout.lanes
        self._by_cell = SegmentSum(self.model, self._cell, cells)
        self._own: dict[Term, SegmentSum] = {}
        self._transitions: dict[Term, SegmentSum] = {}
        self._outside: dict[Term, np.ndarray] = {}
        for term in elements.terms:
            first, last = layout.reach(elements.incidence[term], term.node.size)
            sums = self._own if np.array_equal(first, last) else self._transitions
            sums[term] = SegmentSum(self.model, last, cells)
            if (last < 0).any():
                self._outside[term] = last < 0

        self.label = "forward-backward" if self._is_chain else "discrete Gibbs"
        self.how = self._describe()

    def init(self, values: Values) -> Moments | None:
        return self._candidates.init(values)

    def prepare(self, key: Key, values: Values, tuning: Moments | None) -> Values:
        if not self._candidates.has_windows:
            return values
        first, stride = self._candidates.window(key, values, tuning)
        return values | {self.entry("first"): first, self.entry("stride"): stride}

    def learn(self, values: Values, tuning: Moments | None, clock: Clock) -> Moments | None:
        return self._candidates.learn(values, tuning, clock)

    def log_marginal(self, values: Values) -> Array:
        table, offset = self._table(values)
        by_lane = variates.log_sum(self.be, self._forward(table)[-1], axis=0) + offset
        rows = summing.arrays(self.model, values, list(self._outside))
        outside = sum(
            (
                self.xp.sum(self.xp.where(self.model.array(flags) > 0, vector, 0.0))
                for flags, vector in zip(self._outside.values(), rows, strict=True)
            ),
            self.model.like,
        )
        return self.xp.concat([by_lane, outside[None]])

    def redraw(self, key: Key, values: Values) -> Redraw:
        be, xp = self.be, self.xp
        table, _ = self._table(values)
        forward = self._forward(table)
        uniform = be.uniform(key, (self.layout.steps, self.layout.lanes), table)
        states = variates.choose(be, forward[-1], uniform[-1])[None]
        if self._is_chain:
            # Each step's draw for every state that may follow it. Following them back is a gather.
            choices = variates.choose(
                be, forward[:-1, :, None] + table[1:], uniform[:-1, None], axis=1
            )
            (backwards,) = be.prefix(
                lambda later, earlier: (be.gather(earlier[0], later[0], axis=-2),),
                (self.model.index(states),),
                (xp.flip(self.model.index(choices), axis=0),),
            )
            states = xp.flip(backwards[:, 0], axis=0)
        states = self.model.index(states)
        new, _ = self._candidates.at(self._window(values), self._digits_of(states))

        previous = xp.concat([0 * states[:1], states[:-1]]) if self._is_chain else 0
        flat = xp.reshape(table, (self.layout.steps, -1, self.layout.lanes))
        path = be.gather(flat, (previous * self.states + states)[:, None], axis=1)
        log_total = variates.log_sum(self.be, forward[-1], axis=0)
        # A lane with no possible state, as in a bad start, stays as it is.
        is_possible = (log_total > -math.inf)[self.model.index(self._cell % self.layout.lanes)]
        new = xp.where(is_possible, new, self.elements.take(values))
        return Redraw(self.elements.put(values, new), xp.sum(path) - xp.sum(log_total))

    def _window(self, values: Values) -> Window:
        if self._candidates.has_windows:
            return Window(values[self.entry("first")], values[self.entry("stride")])
        return self._candidates.window(None, values, None)

    def _digits_of(self, states: Array) -> Array:
        """The number of each element's candidate, given the state of each cell."""
        model = self.model
        by_element = self.xp.reshape(states, (-1,))
        if not np.array_equal(self._cell, np.arange(by_element.shape[0])):
            by_element = by_element[model.index(self._cell)]
        if self.layout.width == 1:
            return model.array(by_element)
        return model.array(self._digits)[by_element, model.index(self._slot)]

    def _scores(self, values: Values, sums: dict[Term, SegmentSum], digits: np.ndarray) -> Array:
        """The total of some terms in each cell, for each row of `digits`."""
        model = self.model
        candidates, _ = self._candidates.at(self._window(values), model.array(digits))

        def score(candidate: Array) -> Array:
            vectors = summing.arrays(model, self.elements.put(values, candidate), list(sums))
            parts = (
                by_cell(vector) for by_cell, vector in zip(sums.values(), vectors, strict=True)
            )
            return sum(parts, model.zeros(self.layout.steps * self.layout.lanes))

        scores = model.map(score, candidates, graph.work(term.node for term in sums))
        return self.xp.reshape(scores, (-1, self.layout.steps, self.layout.lanes))

    def _table(self, values: Values) -> tuple[Array, Array]:
        """Log weights of (step, previous state, state, lane), and what was taken out of each lane."""
        model, xp = self.model, self.xp
        digits = self._digits[:, self._slot]
        own = self._scores(values, self._own, digits)
        counts = self._candidates.counts
        if self._candidates.has_windows or (digits >= counts).any():
            _, log_weights = self._candidates.at(self._window(values), model.array(digits))
            own = own + xp.reshape(self.be.vmap(self._by_cell)(log_weights), own.shape)
        if self._spurious.any():
            own = own + model.array(self._spurious)
        table = xp.moveaxis(own, 0, 1)[:, None]
        if not self._is_chain:
            return summing.valid(model, table), model.like

        # All even steps take one state and all odd steps another, which covers every transition.
        is_even = self._cell // self.layout.lanes % 2 == 0
        pairs = np.where(is_even, digits[:, None], digits[None]).reshape(self.passes, -1)
        scores = self._scores(values, self._transitions, pairs)
        scores = xp.moveaxis(
            xp.reshape(scores, (self.states, self.states, *scores.shape[1:])), 2, 0
        )
        step_is_even = model.array(np.arange(self.layout.steps) % 2 == 0)[:, None, None, None] > 0
        transitions = xp.where(step_is_even, xp.permute_dims(scores, (0, 2, 1, 3)), scores)
        table = summing.valid(model, table + transitions)
        # Measured from each step's best weight, the forward messages stay small.
        best = self.be.stop_gradient(xp.max(table, axis=(1, 2), keepdims=True))
        best = xp.where(best > -math.inf, best, 0.0)
        return table - best, xp.sum(best, axis=(0, 1, 2))

    def _forward(self, table: Array) -> Array:
        """The log weight of each (step, state, lane), with all earlier steps summed out."""
        if not self._is_chain:
            return table[:, 0]

        def join(a: tuple[Array], b: tuple[Array]) -> tuple[Array]:
            return (
                variates.log_sum(self.be, a[0][..., None, :] + b[0][..., None, :, :, :], axis=-3),
            )

        return self.be.prefix(join, (table[0, :1],), (table[1:],))[0][:, 0]

    def _describe(self) -> str:
        among = f"{self.states:,} states"
        if self._candidates.has_windows:
            among = f"a window of {self.states:,} values that follows the draws"
        if self._is_chain:
            return f"a Markov chain on {among}, summed forward and redrawn backward"
        units = (
            "a single unit"
            if self.layout.lanes == 1
            else f"{self.layout.lanes:,} independent units"
        )
        return f"{units}, summed over {among} and redrawn exactly"


def _radices(layout: Layout, candidates: Candidates) -> list[int]:
    counts = np.where(layout.cells < 0, 1, candidates.counts[layout.cells])
    return counts.max(axis=(0, 1)).tolist()


def match(
    model: Model, names: Collection[str], placement: Placement = Placement.RANDOM
) -> DiscreteSum | None:
    """The cheapest sum over some discrete sites together, if there is a short one."""
    elements = Elements(model, names)
    if model.opaque or not elements.size:
        return None
    candidates = Candidates(elements, placement)
    neighbours = structure.neighbours(elements.incidence.values(), elements.size)
    costs = {}
    for number, layout in enumerate(
        found := structure.layouts(neighbours, elements.size, _WIDEST_CELL)
    ):
        states = math.prod(_radices(layout, candidates))
        passes = states ** (2 if layout.steps > 1 else 1)
        is_plate = layout.steps == layout.width == 1
        if is_plate or (passes <= _MOST_PASSES and states <= _MOST_STATES):
            costs[number] = passes
    return (
        DiscreteSum(elements, found[min(costs, key=costs.__getitem__)], candidates)
        if costs
        else None
    )
