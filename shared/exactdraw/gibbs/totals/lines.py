"""Exact draws along lines on which some sums of integer elements stay the same.

This is hit-and-run on a lattice (Andersen and Diaconis 2007, "Hit and run as a unifying device").
The directions are chosen without a look at the state, and many conditionally independent lines are
drawn on at once. A short line is listed whole. A long one is seen through a window in which the
present point stands at a random place, so that each point in it would have led to it equally often.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.moments import Moments, learning_rate
from exactdraw.gibbs.totals.directions import Directions
from exactdraw.gibbs.totals.schedule import Schedule, stock
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Term
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import Incidence

_WINDOW = 8
# The most rounds in a sweep: where only these draws can move the sites, and where they only help.
_MOST_ROUNDS = 64
_MOST_HELPING_ROUNDS = 8
# One window in so many is stretched by a heavy-tailed factor, so that no learning is needed.
_STRETCH_PERIOD = 4


class _Round(NamedTuple):
    """For each element its step, its move or else the number of moves, and whether it leads."""

    steps: Array
    moves: Array
    leads: Array


class LineDraws(Update):
    """Args:
    elements: the sites that move.
    tied: the elements that are in some sum.
    directions: the directions for those.
    terms: the terms that can change along a line, and their incidences.
    is_exact: whether the model fixes all the sums.
    takes: the sites that need no other update.
    reason: what stays the same, in plain words.
    """

    label = "sum-preserving Gibbs"

    def __init__(
        self,
        elements: Elements,
        tied: np.ndarray,
        directions: Directions,
        terms: Mapping[Term, Incidence],
        is_exact: bool,
        takes: Sequence[str],
        reason: str,
    ) -> None:
        super().__init__(elements.model, elements.names, reason)
        self._elements = elements
        self._tied = tied
        self._directions = directions
        self._terms = dict(terms)
        self._is_exact = is_exact
        self._takes = tuple(takes)

    @property
    def takes(self) -> tuple[str, ...]:
        return self._takes

    def init(self, key: Key, values: Values, num_warmup: int) -> Moments:
        # With no warm-up the tuning stays as it is, so it must not reflect the state.
        return Moments.around(self._elements.take(values) * bool(num_warmup))

    def step(self, key: Key, values: Values, tuning: Moments, clock: Clock) -> Step:
        model, be = self.model, self.be
        order_key, key = be.split(key)
        context = summing.prepare(model, values, list(self._terms), self.sites)
        slots = self._slots(order_key, tuning)

        def advance(state: tuple[Array, Key, Array]) -> tuple[Array, Key, Array]:
            done, key, x = state
            key, round_key, draw_key = be.split(key, 3)
            chosen = self._round(round_key, slots)
            return done + 1, key, self._draw(draw_key, context, x, chosen, tuning)

        start = (model.index(0), key, self._elements.take(values))
        *_, x = be.while_loop(lambda state: state[0] < self._rounds, advance, start)
        rate = learning_rate(model, clock)
        tuning = clock.learn(model, lambda: tuning.add(model, x, rate, 0.1), tuning)
        return Step(self._elements.put(values, x), tuning, {})

    @cached_property
    def _schedule(self) -> Schedule:
        return stock(self._elements, self._tied, self._directions, list(self._terms.values()))

    @cached_property
    def _rounds(self) -> int:
        """Enough for each element to meet a few others, and more in a larger set."""
        share = self._schedule.coverage * self._elements.size / len(self._tied)
        meetings = max(math.log2(len(self._tied)) / 2, 1)
        most = _MOST_ROUNDS if self._is_exact else _MOST_HELPING_ROUNDS
        return min(math.ceil(meetings / share), most)

    @cached_property
    def _window(self) -> int:
        """The number of points on a line that are looked at."""
        low, high = self._elements.ends
        ranges = (high - low)[self._schedule.leads.any(axis=0)]
        return int(min(ranges.max() + 1, _WINDOW))

    def _slots(self, key: Key, moments: Moments) -> Array | None:
        """The slot of each element. Those of a kind often line up by size, so large ones meet."""
        model, be, xp = self.model, self.be, self.xp
        kinds = self._schedule.kinds
        count = int(kinds.max()) + 1
        if np.bincount(kinds).max() <= 2:
            return None
        noise = be.uniform(key, (len(kinds) + 1,), model.like)
        size = xp.log1p(moments.variance + xp.abs(moments.mean))
        size = xp.where(noise[0] < 0.5, size, 0.0) + noise[1:]
        grades = 2**30 // count
        grade = model.index(size / (2 * xp.max(size)) * grades)
        order = be.argsort(model.index(kinds * grades) + grade)
        return be.put(model.index(0 * kinds), order, model.index(np.argsort(kinds, kind="stable")))

    def _round(self, key: Key, slots: Array | None) -> _Round:
        model, be, xp = self.model, self.be, self.xp
        schedule = self._schedule
        uniform = be.uniform(key, (2,), model.like)
        count = len(schedule.steps)
        batch = xp.clip(model.index(uniform[:1] * count), max=count - 1)
        steps, turns, moves, leads = (model.index(table)[batch][0] for table in schedule[:4])
        if schedule.turns.any():
            edges = model.array(np.cumsum(schedule.chances)[:-1])
            steps = xp.where(turns == turns[be.searchsorted(edges, uniform[1:])], steps, 0)
        found = _Round(model.array(steps), xp.where(steps == 0, schedule.width, moves), leads > 0)
        return found if slots is None else _Round(*(part[slots] for part in found))

    def _draw(self, key: Key, context: Values, x: Array, chosen: _Round, moments: Moments) -> Array:
        """The elements after a draw on each line of a round."""
        model, be, xp = self.model, self.be, self.xp
        width = self._schedule.width + 1
        low, high = map(model.array, self._elements.ends)
        uniform = be.uniform(key, (4, width), model.like)
        first, stride = self._windows(x, chosen, moments, uniform[1:])
        owners = [self._owners(incidence, chosen) for incidence in self._terms.values()]

        def point(place: Array) -> Array:
            return x + chosen.steps * (first + stride * place)[chosen.moves]

        def score(place: Array) -> Array:
            # The model may use the values as indices, so it sees only those in the support.
            tried = point(place)
            inside = xp.minimum(xp.maximum(tried, low), high)
            found = be.segment_sum(
                xp.where(inside == tried, model.like, -math.inf), chosen.moves, width
            )
            vectors = summing.arrays(model, self._elements.put(context, inside), list(self._terms))
            for vector, owner in zip(vectors, owners, strict=True):
                found = found + (
                    xp.sum(vector) if owner is None else be.segment_sum(vector, owner, width)
                )
            return found

        work = graph.work(term.node for term in self._terms)
        scores = summing.valid(model, model.map(score, model.array(np.arange(self._window)), work))
        drawn = point(model.array(variates.choose(be, scores, uniform[0])))
        return xp.where((xp.max(scores, axis=0) > -math.inf)[chosen.moves], drawn, x)

    def _windows(
        self, x: Array, chosen: _Round, moments: Moments, uniform: Array
    ) -> tuple[Array, Array]:
        """For each line, the distance from `x` to the first point of its window, and the stride."""
        model, xp = self.model, self.xp
        low, high = map(model.array, self._elements.ends)
        steps = xp.where(chosen.steps == 0, 1.0, chosen.steps)
        back = xp.floor(xp.where(steps > 0, x - low, high - x) / xp.abs(steps))
        forth = xp.floor(xp.where(steps > 0, high - x, x - low) / xp.abs(steps))
        parts = [xp.where(chosen.leads, room, 0.0) for room in (back, back + forth + 1)]
        back, length, precision = self.be.segment_sum(
            xp.stack([*parts, steps**2 / moments.variance]), chosen.moves, self._schedule.width + 1
        )
        place, jitter, luck = uniform
        stretch = xp.clip(_STRETCH_PERIOD * luck, max=1.0) ** -2
        stride = 2 * jitter**2 * stretch / xp.sqrt(precision)
        stride = xp.clip(xp.ceil(xp.minimum(stride, length / self._window)), 1.0, 2.0**20)
        before = xp.clip(xp.floor(place * self._window), max=self._window - 1.0)
        return xp.where(length <= self._window, -back, -stride * before), stride

    def _owners(self, incidence: Incidence, chosen: _Round) -> Array | None:
        """The move on which each row of a term depends. None means that there is only one move."""
        model, xp = self.model, self.xp
        if incidence is None:
            return None
        idle = self._schedule.width
        widths = np.diff(incidence.indptr)
        moves = chosen.moves[model.index(incidence.indices)]
        if (widths == 1).all():
            return moves
        rows = xp.where(
            moves == idle, len(widths), model.index(np.repeat(np.arange(len(widths)), widths))
        )
        return self.be.put(model.index(np.full(len(widths) + 1, idle)), rows, moves)[:-1]
