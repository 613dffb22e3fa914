"""Metropolis moves that scale some counts together with their latent total.

One count at a time, a total moves by about the root of that count, however wide its posterior is.
Here each count x stands for a uniform point in [x, x + 1). A move multiplies the points of a lane
by one factor and rounds them down, so its Jacobian is that factor for each count.
"""

import math
from collections.abc import Collection

import numpy as np
from scipy.sparse import csr_array

from exactdraw.backend import Array, Key
from exactdraw.gibbs.selection.lanes import Lanes
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.ties import Tie, Ties

_TRIALS = 4
# The log of the factor is normal. Its scale, times the root of the number of counts, is
# log-uniform between these ends.
_SCALES = (0.1, 4.0)


class Scalings(Update):
    """Args:
    elements: the counts and their totals.
    totals: for each count that moves the position of its total, and for any other element -1.
    """

    label = "scaling"

    def __init__(self, elements: Elements, totals: np.ndarray) -> None:
        super().__init__(elements.model, elements.names, "counts grow and shrink with their total")
        self._elements = elements
        self._is_count = totals >= 0
        self._totals = np.where(self._is_count, totals, np.arange(elements.size))
        incidences = list(elements.incidence.values())
        self._lanes = lanes = Lanes(self.model, elements.terms, incidences, self._totals)
        self._counts = np.bincount(lanes.of_coin, self._is_count)

    @property
    def takes(self) -> tuple[str, ...]:
        return ()

    def step(self, key: Key, values: Values, tuning: tuple[()], clock: Clock) -> Step:
        model, be, xp = self.model, self.be, self.xp
        elements, lanes = self._elements, self._lanes
        context = summing.prepare(model, values, elements.terms, self.sites)
        low, high = map(model.array, elements.ends)
        lane = model.index(lanes.of_coin)

        # The first turn only weighs the present point, so that the density is traced once.
        def attempt(state: tuple[Array, Key, Array, Array]) -> tuple[Array, Key, Array, Array]:
            turn, key, x, log_density = state
            key, uniform_key, move_key = be.split(key, 3)
            tried, log_jacobian = self._propose(move_key, x)
            faults = model.array((tried < low) | (tried > high) | (turn == 0))
            is_inside = be.segment_sum(faults, lane, lanes.count) == 0
            tried = xp.where(is_inside[lane], tried, x)
            found = summing.valid(model, lanes.log_densities(elements.put(context, tried)))
            threshold = xp.log(be.uniform(uniform_key, (lanes.count,), model.like))
            accepted = ~is_inside | (threshold < found - log_density + log_jacobian)
            x = xp.where(accepted[lane], tried, x)
            return turn + 1, key, x, xp.where(accepted, found, log_density)

        start = (model.index(0), key, elements.take(values), model.zeros(lanes.count))
        x = be.while_loop(lambda state: state[0] <= _TRIALS, attempt, start)[2]
        return Step(elements.put(values, x), (), {})

    def _propose(self, key: Key, x: Array) -> tuple[Array, Array]:
        """The scaled elements, and the log Jacobian of each lane."""
        model, be, xp = self.model, self.be, self.xp
        scale_key, factor_key, point_key = be.split(key, 3)
        least, most = _SCALES
        shape = self._counts.shape
        scale = least * xp.exp(math.log(most / least) * be.uniform(scale_key, shape, x))
        log_factor = scale * be.normal(factor_key, shape, x)
        log_factor = log_factor / model.array(np.sqrt(np.maximum(self._counts, 1)))
        fraction = be.uniform(point_key, x.shape, x)
        growth = xp.expm1(log_factor)[model.index(self._lanes.of_coin)]
        change = xp.floor(fraction + (x + fraction) * growth) * model.array(self._is_count)
        carried = be.segment_sum(change, model.index(self._totals), len(x))
        return x + change + carried, log_factor * model.array(self._counts)


def match(ties: Ties, tie: Tie, names: Collection[str]) -> Scalings | None:
    """The moves for the exact sums of a site, if each is one element of `names` of its own."""
    elements = Elements(ties.model, names)
    columns = np.arange(ties.elements.size)
    columns = np.concatenate([columns[ties.elements.slices[name]] for name in elements.names])
    weights = csr_array(tie.weights[np.diff(tie.weights.indptr) > 0][:, columns])
    counts, totals = csr_array(weights == 1), csr_array(weights == -1)
    is_plain = counts.nnz + totals.nnz == weights.nnz == len(np.unique(weights.indices))
    if not is_plain or (np.diff(totals.indptr) != 1).any():
        return None
    found = np.full(elements.size, -1)
    found[counts.indices] = np.repeat(totals.indices, np.diff(counts.indptr))
    low, high = elements.ends
    return Scalings(elements, np.where(low < high, found, -1))
