"""Joint draws of a few discrete elements, for constraints that are no sums.

Each move picks elements that share rows of those constraints, lists their joint values near the
present ones, and draws among them exactly. It then offers two of them to swap their values.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Term
from exactdraw.tracing import graph

# The most joint values in one draw. A model that has no graph is run anew for each.
_MOST_STATES = 256
_MOST_STATES_UNTRACED = 16
# A sweep stops at this many moves, or at this many computed elements.
_MOST_MOVES = 64
_MOST_WORK = 2**26
_LEAST_BLOCKS = 4096
_BLOCKS_PER_ELEMENT = 16


class BlockDraws(Update):
    """Args:
    elements: the sites that move.
    constraints: the terms that tie them.
    is_backup: whether other moves should suffice, so that one draw in a sweep is enough.
    """

    label = "block Gibbs"

    def __init__(self, elements: Elements, constraints: Sequence[Term], is_backup: bool) -> None:
        self._elements = elements
        self.constraints = list(dict.fromkeys(term.site for term in constraints))
        low, high = elements.ends
        most = _MOST_STATES_UNTRACED if elements.model.opaque else _MOST_STATES
        self._window = int(np.clip((high - low).max() + 1, 2, math.isqrt(most)))
        size = min(int(math.log(most + 1, self._window)), elements.size)
        self._digits = np.array(list(itertools.product(range(self._window), repeat=size)))
        self._blocks = _blocks(elements, constraints, size)
        self._work = graph.work(term.node for term in elements.terms)
        affordable = 1 if is_backup else math.ceil(_MOST_WORK / (self._work * len(self._digits)))
        self._moves = min(math.ceil(elements.size / size), _MOST_MOVES, affordable)
        reason = f"tied by {', '.join(self.constraints)}, so {size} elements are drawn together"
        super().__init__(elements.model, elements.names, reason)

    @property
    def takes(self) -> tuple[str, ...]:
        return ()

    def step(self, key: Key, values: Values, tuning: tuple[()], clock: Clock) -> Step:
        model, be, xp = self.model, self.be, self.xp
        elements = self._elements
        context = summing.prepare(model, values, elements.terms, self.sites)
        low, high = map(model.array, elements.ends)
        numbers = model.index(np.arange(elements.size))
        count, size = self._blocks.shape

        def draw(x: Array, block: Array, options: Array, uniform: Array) -> Array:
            """`x` with a row of `options` at the `block`, in proportion to the density."""

            def point(option: Array) -> Array:
                found = x
                for k in range(block.shape[0]):
                    found = xp.where(numbers == block[k], option[k], found)
                return found

            def score(option: Array) -> Array:
                tried = point(option)
                inside = xp.minimum(xp.maximum(tried, low), high)
                total = summing.total(model, elements.put(context, inside), elements.terms)
                return xp.where(xp.all(inside == tried), total, -math.inf)

            scores = summing.valid(model, model.map(score, options, self._work))
            index = model.index(variates.choose(be, scores, uniform))
            return xp.where(xp.max(scores) > -math.inf, point(options[index[None]][0]), x)

        def advance(state: tuple[Array, Key, Array]) -> tuple[Array, Key, Array]:
            done, key, x = state
            key, here = be.split(key)
            uniform = be.uniform(here, (3 + size,), model.like)
            block = model.index(self._blocks)[
                xp.clip(model.index(uniform[:1] * count), max=count - 1)
            ][0]
            before = xp.clip(xp.floor(uniform[3:] * self._window), max=self._window - 1.0)
            first = xp.where((high - low)[block] < self._window, low[block], x[block] - before)
            x = draw(x, block, first + model.array(self._digits), uniform[1])
            pair = x[block[:2]]
            return (
                done + 1,
                key,
                draw(x, block[:2], xp.stack([pair, xp.flip(pair, axis=0)]), uniform[2]),
            )

        start = (model.index(0), key, elements.take(values))
        *_, x = be.while_loop(lambda state: state[0] < self._moves, advance, start)
        return Step(elements.put(values, x), (), {})


def _blocks(elements: Elements, constraints: Sequence[Term], size: int) -> np.ndarray:
    """Rows of `size` elements, from random walks along the constraints. An element may repeat."""
    rng = np.random.default_rng(0)
    count = max(_LEAST_BLOCKS, _BLOCKS_PER_ELEMENT * elements.size)
    incidences = [elements.incidence[term] for term in constraints if term in elements.incidence]
    if size == elements.size:
        return rng.permuted(np.tile(np.arange(size), (_LEAST_BLOCKS, 1)), axis=1)
    if any(incidence is None for incidence in incidences):
        return rng.integers(elements.size, size=(count, size))
    rows = vstack(incidences, format="csr")
    is_free = np.bincount(rows.indices, minlength=elements.size) == 0
    rows = vstack([rows, eye_array(elements.size, format="csr", dtype=bool)[is_free]], format="csr")

    def neighbour(links: csr_array, of: np.ndarray) -> np.ndarray:
        return links.indices[links.indptr[of] + rng.integers(np.diff(links.indptr)[of])]

    by_element = csr_array(rows.T)
    walk = [rng.choice(np.flatnonzero(~is_free), count)]
    while len(walk) < size:
        walk.append(neighbour(rows, neighbour(by_element, walk[-1])))
    return np.stack(walk, axis=1)
