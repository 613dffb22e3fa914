"""Gibbs steps on slots, each of which is empty or holds a column that is in the model.

A step empties one slot and fills it again from all the columns, or leaves it empty, with the
effects integrated out of the surrogate. That is an add, a drop and an informed swap in one draw.

The slots are auxiliary variables. Each coin that is on has one, and each other coin brings an empty
one with probability r. In a random order, an arrangement of k columns out of p then has the
probability of its model times (p - k)! / r^k, whatever k is. So no cap on k is needed: the steps
work on the first few slots, given the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.selection.prior import Odds
from exactdraw.gibbs.selection.share import Share
from exactdraw.gibbs.selection.slab import Normals
from exactdraw.gibbs.selection.surrogate import Geometry, Quadratic, Surrogate
from exactdraw.model.model import Model

# In rounding errors of a diagonal entry: what keeps a Gram matrix of duplicates positive definite.
JITTER = 16


class Arrangement(NamedTuple):
    slots: Array
    """The column in each slot, or the number of columns if it is empty."""
    rows: Array
    """Their rows of the Gram matrix."""
    on: Array
    counts: Array
    """For each coin, how many are on in its cell."""


def deal(model: Model, key: Key, on: Array, rate: Array, width: int) -> tuple[Array, Array]:
    """The first `width` slots, and how many of those exist."""
    be = model.be
    xp = be.xp
    chance, order = be.uniform(key, (2, len(on)), on)
    has_slot = (on > 0) | (chance < rate)
    first = model.index(be.argsort(xp.where(has_slot, order, 2.0))[:width])
    return xp.where(on[first] > 0, first, len(on)), xp.sum(model.array(has_slot[first]))


class Slots:
    """The steps, given all the other sites.

    Args:
        model: the model.
        surrogate: with its `geometry` and `quadratic`, the likelihood.
        slab: the normal priors of the effects.
        odds: the prior of the coins.
        cells: the cell of each coin, or None if there are no bounds.
        rate: the probability with which a coin that is off brought a slot.
        share: the coins' probability if it is integrated out, which then overrides their odds.
    """

    def __init__(
        self,
        model: Model,
        surrogate: tuple[Surrogate, Geometry, Quadratic],
        slab: Normals,
        odds: Odds,
        cells: np.ndarray | None,
        rate: Array,
        share: Share | None,
    ) -> None:
        xp = model.be.xp
        self._model = model
        self._surrogate, self._geometry, self._quadratic = surrogate
        self._odds = odds
        self._cells = cells
        self._size = len(odds.logits)
        self._numbers = model.index(np.arange(self._size))
        self._ridge = slab.precision + JITTER * model.eps * self._quadratic.diagonal
        self._slope = self._quadratic.slope + slab.precision * slab.mean
        self._precision = slab.precision
        self._penalty = slab.precision * slab.mean**2
        self._share = share
        self._logits = (0 if share else xp.clip(odds.logits, max=1 / model.eps**2)) - xp.log(rate)

    def arrange(self, slots: Array, on: Array) -> Arrangement:
        model = self._model
        be = model.be
        places = model.index(np.arange(len(slots)))

        def fill(loop: tuple[Array, Array]) -> tuple[Array, Array]:
            place, rows = loop
            column = slots[place[None]]
            return place + 1, be.put(rows, place[None], self._row(column, column[0] >= 0)[None])

        last = be.xp.max(be.xp.where(slots < self._size, places, -1))
        blank = (model.index(0), model.zeros(len(slots), self._size))
        _, rows = be.while_loop(lambda loop: loop[0] <= last, fill, blank)
        counts = model.zeros(0)
        if self._cells is not None:
            cells = model.index(self._cells)
            counts = be.segment_sum(on, cells, int(self._cells.max()) + 1)[cells]
        return Arrangement(slots, rows, on, counts)

    def scan(
        self, key: Key, start: Arrangement, existing: Array, steps: Array, temper: Array
    ) -> tuple[Arrangement, Array]:
        """Steps on successive slots, from a random one and in a random direction.

        Args:
            key: the source of randomness.
            start: the arrangement to start from.
            existing: how many slots there are.
            steps: how many steps to make, at most twice the width.
            temper: the power to which the Bayes factors are raised.

        Returns:
            The last arrangement, and the log of the surrogate's Bayes factor of the first over it.
            The factors are those that the steps used, so they give the exact Hastings ratio of the
            path however they were rounded.
        """
        model = self._model
        be = model.be
        xp = be.xp
        width = len(start.slots)
        uniform = be.uniform(key, (2 * width + 2,), model.like)
        direction = xp.where(uniform[-1] < 0.5, 1, -1)
        order = xp.floor(uniform[-2] * existing) + direction * model.array(np.arange(2 * width))
        order = model.index(order % xp.clip(existing, min=1.0))

        def step(loop: tuple[Array, Arrangement, Array]) -> tuple[Array, Arrangement, Array]:
            number, arrangement, log_ratio = loop
            after, change = self._step(arrangement, order[number], uniform[number][0], temper)
            return number + 1, after, log_ratio + change

        first = (model.index([0]), start, model.like)
        return be.while_loop(lambda loop: loop[0][0] < steps, step, first)[1:]

    def _step(
        self, before: Arrangement, place: Array, uniform: Array, temper: Array
    ) -> tuple[Arrangement, Array]:
        model = self._model
        be = model.be
        xp = be.xp
        size = self._size
        old = before.slots[place]
        is_here = model.index(np.arange(len(before.slots))) == place
        others = xp.where(is_here, size, before.slots)
        on = xp.where(self._numbers == old, 0.0, before.on)
        counts = self._count(before.counts, old, -1)

        log_factors = temper * self._log_bayes_factors(others, before.rows)
        is_allowed = on == 0
        stays_empty = model.zeros(1)
        if self._cells is not None:
            is_short = counts < self._odds.at_least
            must_fill = xp.any(is_short)
            is_allowed = is_allowed & (counts < self._odds.at_most) & (is_short | ~must_fill)
            stays_empty = xp.where(must_fill, -math.inf, stays_empty)
        stays_empty = stays_empty + xp.log(xp.clip(size - xp.sum(on), min=1.0))
        if self._share:
            stays_empty = stays_empty - self._share.logit(xp.sum(on))
        log_weights = xp.where(is_allowed, self._logits + log_factors, -math.inf)
        new = model.index(variates.choose(be, xp.concat([log_weights, stays_empty]), uniform))[None]

        row = self._row(new, new[0] != old[0])
        after = Arrangement(
            xp.where(is_here, new, others),
            xp.where((is_here & (new != old))[:, None], row, before.rows),
            xp.where(self._numbers == new, 1.0, on),
            self._count(counts, new, 1),
        )
        ends = xp.concat([old, new])
        used = xp.where(ends < size, log_factors[xp.clip(ends, max=size - 1)], 0.0)
        return after, used[0] - used[1]

    def _log_bayes_factors(self, slots: Array, rows: Array) -> Array:
        """For adding each column to those in the slots."""
        model = self._model
        be = model.be
        xp = be.xp
        is_filled = slots < self._size
        inside = xp.where(is_filled, slots, 0)
        identity = model.array(np.eye(len(slots)))
        gram = rows[:, inside] + identity * self._ridge[inside]
        gram = xp.where(is_filled[:, None] & is_filled, gram, identity)
        root = xp.where(is_filled, be.inverse_cholesky(gram), 0.0)
        whitened = root @ rows
        slope = self._slope - (root @ self._slope[inside]) @ whitened
        explained = xp.sum(whitened * whitened, axis=0)
        precision = xp.clip(self._quadratic.diagonal - explained, min=0.0) + self._ridge
        found = (
            slope * (slope / precision) - xp.log(precision / self._precision) - self._penalty
        ) / 2
        return xp.where(xp.isfinite(found), found, 0.0)

    def _row(self, column: Array, is_needed: Array) -> Array:
        inside = self._model.be.xp.clip(column, max=self._size - 1)
        is_needed = is_needed & (column[0] < self._size)
        return self._surrogate.gram_row(self._geometry, self._quadratic, inside, is_needed)

    def _count(self, counts: Array, column: Array, change: int) -> Array:
        if self._cells is None:
            return counts
        cells = self._model.index(np.append(self._cells, -1))
        return self._model.be.xp.where(cells[:-1] == cells[column], counts + change, counts)
