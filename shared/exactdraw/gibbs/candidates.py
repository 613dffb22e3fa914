"""The values among which a discrete element is drawn.

A finite support is listed whole. An unbounded or very long one is seen through a window of equally
spaced values that holds the current one. Each value in the window would have led to that window
with the same chance, so a Gibbs draw within it is exact and no sum is cut short. The spacing
follows the spread that warm-up saw.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.moments import Moments, learning_rate
from exactdraw.gibbs.update import Clock
from exactdraw.model.elements import Elements, ends_of
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind
from exactdraw.tracing import graph

_WINDOW = 16
_NARROW_WINDOW = 3
# A support is listed whole if it is no longer than this, or if listing it takes little work.
_ALWAYS_LISTED = 256
_LITTLE_WORK = 2**26
# One window in so many is stretched by a heavy-tailed factor, to reach tails and other modes.
_STRETCH_PERIOD = 32
_LONGEST_STRIDE = 2.0**20


class Placement(Enum):
    """How a window is chosen."""

    RANDOM = auto()
    """The current value stands at a random place in it."""
    NARROW = auto()
    """The same, with few values."""
    ANCHORED = auto()
    """The values are those of `anchors.Anchors`."""


class Window(NamedTuple):
    """Candidate j of each element is `first + j * stride`."""

    first: Array
    stride: Array


class Candidates:
    def __init__(self, elements: Elements, placement: Placement = Placement.RANDOM) -> None:
        self._elements = elements
        self._model = model = elements.model
        ends = {name: ends_of(model, name) for name in elements.names}
        self._low, self._high = elements.ends
        windows = {name: _window_size(model, name, *ends[name]) for name in elements.names}
        if placement is Placement.NARROW:
            windows = {name: min(size, _NARROW_WINDOW) for name, size in windows.items()}
        self._is_windowed = elements.spread(windows) > 0
        self.has_windows = bool(self._is_windowed.any())
        listed = np.where(self._is_windowed, 0, self._high - self._low + 1)
        self.counts = (listed + elements.spread(windows)).astype(int)
        """How many candidates each element has."""

    @property
    def ends(self) -> np.ndarray:
        """The least and the greatest value of each element, in two columns."""
        return np.column_stack([self._low, self._high])

    @property
    def listed(self) -> Window:
        """The candidates, if there are no windows."""
        return Window(self._model.array(self._low), self._model.like + 1)

    def init(self, values: Values) -> Moments:
        """Until more is known, a count is taken to range twice as widely as a Poisson."""
        now = self._elements.take(values)
        return Moments(now, 4 * self._model.be.xp.abs(now) + 1)

    def learn(self, values: Values, moments: Moments, clock: Clock) -> Moments:
        model = self._model
        now = self._elements.take(values)
        return clock.learn(
            model, lambda: moments.add(model, now, learning_rate(model, clock), 0.1), moments
        )

    def hold(self, key: Key, values: Values, moments: Moments) -> Window:
        """A window in which the current value stands at a random place."""
        model = self._model
        xp = model.be.xp
        counts = model.array(self.counts)
        place, jitter, luck, fineness = model.be.uniform(key, (4, self._elements.size), model.like)
        # Strides that differ by one have no common factor, so every value can be reached.
        stride = (1 + 2 * jitter) * xp.sqrt(moments.variance / counts)
        stride = stride / xp.clip(_STRETCH_PERIOD * luck, max=1.0) ** 2
        # The conditional may be far narrower than that spread, so half of the strides are finer.
        stride = xp.clip(stride, max=_LONGEST_STRIDE) ** xp.clip(
            3 * fineness - 0.5, min=0.0, max=1.0
        )
        stride = xp.ceil(stride)
        first = self._elements.take(values) - stride * xp.floor(place * counts)
        return self.unless_listed(Window(first, stride))

    def window(self, values: Values, held: Window) -> Window:
        """A random window stays where it is while other sites move."""
        return held

    def unless_listed(self, window: Window) -> Window:
        model = self._model
        xp = model.be.xp
        is_windowed = model.array(self._is_windowed) > 0
        lowest = model.array(np.where(self._is_windowed, 0, self._low))
        return Window(
            xp.where(is_windowed, window.first, lowest), xp.where(is_windowed, window.stride, 1.0)
        )

    def at(self, window: Window, digits: Array) -> tuple[Array, Array]:
        """The candidates with these numbers, and a log weight of -inf for those that are none.

        Those are moved into the support, as the model may use them as indices.
        """
        model = self._model
        xp = model.be.xp
        value = window.first + window.stride * digits
        inside = xp.minimum(xp.maximum(value, model.array(self._low)), model.array(self._high))
        is_real = (inside == value) & (digits < model.array(self.counts))
        return inside, xp.where(is_real, model.like, -math.inf)


def _window_size(model: Model, name: str, low: np.ndarray, high: np.ndarray) -> int:
    """0 for a support that is listed whole."""
    count = np.max(high - low) + 1
    family = model.factors[name].family
    if not np.isfinite(count):
        return _WINDOW
    if family is Family.BINOMIAL:
        return 0 if count <= 2 * _WINDOW else _WINDOW
    is_unordered = family is Family.CATEGORICAL or model.sites[name].kind is Kind.ONE_HOT
    work = count * graph.work(term.node for term in model.terms_on([name]))
    return 0 if is_unordered or count <= _ALWAYS_LISTED or work <= _LITTLE_WORK else _WINDOW
