"""Metropolis trials that add a coin, drop one or swap two, and never leave the support.

Most trials are rejected, so several are made from the same state in one batch and the first that
is accepted counts; the later ones are thrown away. That is the same chain as one trial at a time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.lanes import valid
from exactdraw.gibbs.model import Model


class Rows(NamedTuple):
    """The prior of each lane's row of coins, (lanes, m), and how its trials pick coins."""

    logits: Array
    at_least: Array
    at_most: Array
    add_weight: Array
    drop_weight: Array


class _Walk(NamedTuple):
    key: Key
    on: Array
    likelihood: Array
    remaining: Array
    accepted: Array
    unfinished: Array


class Flips:
    """Trials for the prior `Rows` times `log_likelihood(context, on)`, one value per lane."""

    def __init__(
        self, model: Model, log_likelihood: Callable[[Any, Array], Array], work: int
    ) -> None:
        self._model, self._xp, self._log_likelihood = model, model.be.xp, log_likelihood
        self._work, self._batch = work, min(model.batch_size(work), model.host.trials_at_once)
        self._begin = model.host.compile(self._first_walk)
        self._advance = model.host.compile(self._try_batch)

    def __call__(
        self, key: Key, context: Any, rows: Rows, on: Array, trials: Array
    ) -> tuple[Array, Array]:
        """The rows after so many `trials` each, and how many of those were accepted in all."""
        walk = self._model.be.while_loop(
            lambda walk: walk.unfinished,
            lambda walk: self._advance(context, rows, walk),
            self._begin(key, context, on, trials),
        )
        return walk.on, walk.accepted

    def _first_walk(self, key: Key, context: Any, on: Array, trials: Array) -> _Walk:
        likelihood = valid(self._xp, self._log_likelihood(context, on))
        return _Walk(key, on, likelihood, trials, self._model.like, self._xp.any(trials > 0))

    def _try_batch(self, context: Any, rows: Rows, walk: _Walk) -> _Walk:
        model, xp = self._model, self._xp
        key, here = model.be.split(walk.key)
        kind, add, drop, test = model.be.uniform(here, (4, self._batch, len(walk.on)), model.like)
        new = self._propose(rows, walk.on, kind, add, drop)
        likelihood = model.map(lambda on: self._log_likelihood(context, on), new, self._work)
        added, dropped = new & ~walk.on, walk.on & ~new
        log_prior_ratio = self._total(added, rows.logits) - self._total(dropped, rows.logits)
        ratio = xp.exp(valid(xp, likelihood) - walk.likelihood + log_prior_ratio)
        forward = self._chance(rows, walk.on, added, dropped)
        backward = self._chance(rows, new, dropped, added)

        order = model.be.asarray(model.arange(self._batch), test)[:, None]
        accepted = (test * forward < ratio * backward) & (order < walk.remaining)
        first = xp.min(xp.where(accepted, order, self._batch - 1.0), axis=0)
        chosen = accepted & (order == first)
        moved, remaining = xp.any(chosen, axis=0), walk.remaining - first - 1
        return _Walk(
            key,
            walk.on ^ xp.any(chosen[..., None] & (new ^ walk.on), axis=0),
            xp.where(moved, xp.sum(xp.where(chosen, likelihood, 0.0), axis=0), walk.likelihood),
            remaining,
            walk.accepted + xp.sum(xp.astype(moved, test.dtype)),
            xp.any(remaining > 0),
        )

    def _total(self, mask: Array, weights: Array) -> Array:
        return self._xp.sum(self._xp.where(mask, weights, 0.0), axis=-1)

    def _options(self, rows: Rows, on: Array) -> tuple[Array, ...]:
        """The total weights, and as 0 or 1 whether adding, dropping and swapping are possible."""
        xp = self._xp
        addable, droppable = self._total(~on, rows.add_weight), self._total(on, rows.drop_weight)
        count = xp.sum(xp.astype(on, addable.dtype), axis=-1)
        possible = (
            (addable > 0) & (count < rows.at_most),
            (droppable > 0) & (count > rows.at_least),
            (addable > 0) & (droppable > 0),
        )
        return addable, droppable, *(xp.astype(x, count.dtype) for x in possible)

    def _propose(self, rows: Rows, on: Array, kind: Array, add: Array, drop: Array) -> Array:
        _, _, can_add, can_drop, can_swap = self._options(rows, on)
        # The kinds lie along a line in the order add, swap, drop.
        place = kind * (can_add + can_swap + can_drop)
        adding, dropping = place < can_add + can_swap, place > can_add
        added = self._pick(self._xp.where(on, 0.0, rows.add_weight), add) & adding[..., None]
        dropped = self._pick(self._xp.where(on, rows.drop_weight, 0.0), drop) & dropping[..., None]
        return on ^ added ^ dropped

    def _pick(self, weights: Array, u: Array) -> Array:
        """A mask of one coin in each row, chosen in proportion to `weights`."""
        xp = self._xp
        edges = xp.cumulative_sum(weights, axis=-1)
        index = self._model.arange(weights.shape[-1])
        beyond = (edges >= u[..., None] * edges[..., -1:]) & (weights > 0)
        return index == xp.min(xp.where(beyond, index, len(index)), axis=-1, keepdims=True)

    def _chance(self, rows: Rows, on: Array, added: Array, dropped: Array) -> Array:
        """The probability that a trial from `on` proposes this change; NaN if there is none."""
        xp = self._xp
        addable, droppable, *possible = self._options(rows, on)
        add, drop = self._total(added, rows.add_weight), self._total(dropped, rows.drop_weight)
        chance = xp.where(add > 0, add / addable, 1.0) * xp.where(drop > 0, drop / droppable, 1.0)
        return xp.where(add + drop > 0, chance / sum(possible), xp.nan)
