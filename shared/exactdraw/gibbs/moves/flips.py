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
        u = model.be.uniform(here, (4, self._batch, len(walk.on)), model.like)
        (new, log_odds), test = self._propose(rows, walk.on, u[0], u[1:3]), u[3]
        likelihood = model.map(lambda on: self._log_likelihood(context, on), new, self._work)
        ratio = xp.exp(valid(xp, likelihood) - walk.likelihood + log_odds)

        order = model.be.asarray(model.arange(self._batch), test)[:, None]
        accepted = (test < ratio) & (order < walk.remaining)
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

    def _propose(self, rows: Rows, on: Array, kind: Array, u: Array) -> tuple[Array, Array]:
        """A batch of new rows, and the log of their Metropolis ratios but for the likelihood.

        A leading axis of 2 holds the coin to add and the coin to drop. NaN means no change.
        """
        xp, index = self._xp, self._model.arange(on.shape[-1])
        weights = xp.stack(
            [xp.where(on, 0.0, rows.add_weight), xp.where(on, rows.drop_weight, 0.0)]
        )
        edges = xp.cumulative_sum(weights, axis=-1)[:, None]
        counts = xp.sum(xp.concat([weights > 0, on[None]]), axis=-1, dtype=kind.dtype)
        can_add, can_swap, can_drop = self._possible(rows, *xp.unstack(counts))
        kinds = can_add + can_swap + can_drop
        # The kinds lie along a line in the order add, swap, drop.
        doing = xp.stack([kind * kinds < can_add + can_swap, kind * kinds > can_add])

        total = edges[..., -1]
        beyond = (edges >= (u * total)[..., None]) & (weights[:, None] > 0)
        coin = xp.min(xp.where(beyond, index, len(index) - 1), axis=-1)
        flipped = (index == coin[..., None]) & doing[..., None]
        table = xp.stack([rows.logits, rows.add_weight, rows.drop_weight])
        picked = xp.where(doing, table[:, self._model.arange(len(on)), coin], 0.0)
        logit, add, drop = xp.unstack(picked)

        # The way back adds the coin that was dropped, and drops the one that was added.
        forward = xp.stack([add[0], drop[1]]) / total
        after = total + xp.stack([add[1] - add[0], drop[0] - drop[1]])
        backward = xp.stack([drop[0] / after[1], add[1] / after[0]])
        gain = xp.astype(doing[0], kind.dtype) - xp.astype(doing[1], kind.dtype)
        kinds_after = sum(
            self._possible(rows, counts[0] - gain, counts[1] + gain, counts[2] + gain)
        )
        chances = xp.where(doing, backward / forward, 1.0)
        log_chances = xp.log(chances[0] * chances[1] * kinds / kinds_after)
        return on ^ flipped[0] ^ flipped[1], logit[0] - logit[1] + log_chances

    def _possible(self, rows: Rows, addable: Array, droppable: Array, count: Array) -> list[Array]:
        """As 0 or 1, whether a row with these counts of coins can add, swap and drop."""
        possible = (
            (addable > 0) & (count < rows.at_most),
            (addable > 0) & (droppable > 0),
            (droppable > 0) & (count > rows.at_least),
        )
        return [self._xp.astype(x, count.dtype) for x in possible]
