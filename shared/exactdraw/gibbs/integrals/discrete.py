"""Discrete sites summed out: independent labels, short rows, counts in a window, Markov chains.

A chain is summed by the forward algorithm and redrawn by backward sampling (Chib 1996). A plate is
a chain of one step.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.anchors import Anchors
from exactdraw.gibbs.candidates import Candidates, Placement, Window
from exactdraw.gibbs.integrals.integral import Integral, Redraw
from exactdraw.gibbs.integrals.tables import Tables, radices
from exactdraw.gibbs.update import Clock
from exactdraw.model import structure
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.structure import Layout

_WIDEST_CELL = 8
# Several elements are summed together only up to this many evaluations of their terms.
_MOST_PASSES = 1024
_MOST_STATES = 256


class DiscreteSum(Integral):
    layout: Layout
    has_labels = True

    def __init__(
        self, elements: Elements, layout: Layout, candidates: Candidates, placement: Placement
    ) -> None:
        super().__init__(elements, layout)
        self._candidates = candidates
        is_anchored = placement is Placement.ANCHORED
        self._windows: Any = Anchors(elements, candidates) if is_anchored else candidates
        self.is_whole = not candidates.has_windows
        self._tables = Tables(elements, layout, candidates)
        self.states = self._tables.states
        self._is_chain = layout.steps > 1
        self.passes = self.states ** (2 if self._is_chain else 1)
        self._cell = layout.places // layout.width
        self.label = "forward-backward" if self._is_chain else "discrete Gibbs"
        self.how = self._describe()

    @property
    def work(self) -> int:
        return self.passes * self._tables.work

    def init(self, values: Values) -> Any:
        return None if self.is_whole else self._windows.init(values)

    def prepare(self, key: Key, values: Values, tuning: Any) -> Values:
        if self.is_whole:
            return values
        return values | {self.entry("window"): self._windows.hold(key, values, tuning)}

    def learn(self, values: Values, tuning: Any, clock: Clock) -> Any:
        return None if self.is_whole else self._windows.learn(values, tuning, clock)

    def log_marginal(self, values: Values) -> Array:
        table, offset = self._tables.table(values, self._window(values))
        by_kind = variates.log_sum(self.be, self._forward(table)[-1], axis=0) + offset
        return self.xp.concat([self._for_every_lane(by_kind), self._tables.outside(values)[None]])

    def redraw(self, key: Key, values: Values) -> Redraw:
        model, be, xp = self.model, self.be, self.xp
        table, _ = self._tables.table(values, self._window(values))
        forward = self._forward(table)
        uniform = be.uniform(key, (self.layout.steps, self.layout.lanes), table)
        last = self._for_every_lane(variates.cumulative(be, forward[-1]))
        states = model.index(variates.invert(be, last, uniform[-1]))[None]
        if self._is_chain:
            # Each step's draw for every state that may follow it. Following them back is a gather.
            weights = xp.moveaxis(forward[:-1, :, None] + table[1:], 1, 0)
            earlier = self._for_every_lane(variates.cumulative(be, weights))
            choices = model.index(variates.invert(be, earlier, uniform[:-1, None]))
            (backwards,) = be.prefix(
                lambda later, earlier: (be.gather(earlier[0], later[0], axis=-2),),
                (states,),
                (xp.flip(choices, axis=0),),
            )
            states = xp.flip(backwards[:, 0], axis=0)
        new, _ = self._candidates.at(self._window(values), self._digits_of(states))

        previous = xp.concat([0 * states[:1], states[:-1]]) if self._is_chain else 0
        flat = xp.reshape(self._for_every_lane(table), (self.layout.steps, -1, self.layout.lanes))
        path = be.gather(flat, (previous * self.states + states)[:, None], axis=1)
        log_total = self._for_every_lane(variates.log_sum(be, forward[-1], axis=0))
        # A lane with no possible state, as in a bad start, stays as it is.
        kinds = self._tables.kinds.of_lane[self._cell % self.layout.lanes]
        is_possible = (xp.max(forward[-1], axis=0) > -math.inf)[model.index(kinds)]
        new = xp.where(is_possible, new, self.elements.take(values))
        return Redraw(self.elements.put(values, new), xp.sum(path) - xp.sum(log_total))

    def _for_every_lane(self, by_kind: Array) -> Array:
        kinds = self._tables.kinds
        if len(kinds.examples) == self.layout.lanes:
            return by_kind
        return by_kind[..., self.model.index(kinds.of_lane)]

    def _window(self, values: Values) -> Window:
        if self.is_whole:
            return self._candidates.listed
        return self._windows.window(values, values[self.entry("window")])

    def _digits_of(self, states: Array) -> Array:
        """The number of each element's candidate, given the state of each cell."""
        model = self.model
        by_element = self.xp.reshape(states, (-1,))
        if not np.array_equal(self._cell, np.arange(by_element.shape[0])):
            by_element = by_element[model.index(self._cell)]
        if self.layout.width == 1:
            return model.array(by_element)
        return model.array(self._tables.digits)[
            by_element, model.index(self.layout.places % self.layout.width)
        ]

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
        states = math.prod(radices(layout, candidates))
        passes = states ** (2 if layout.steps > 1 else 1)
        is_plate = layout.steps == layout.width == 1
        if is_plate or (passes <= _MOST_PASSES and states <= _MOST_STATES):
            costs[number] = passes
    return (
        DiscreteSum(elements, found[min(costs, key=costs.__getitem__)], candidates, placement)
        if costs
        else None
    )
