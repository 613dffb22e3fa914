"""Metropolis moves that add a coin, drop one or swap two, for any likelihood.

A trial picks a coin, and either flips it or swaps it with one in the other state. Swaps keep a
chain moving under a fixed count, and carry it between coins that explain the same data (Brown,
Vannucci and Fearn 1998). Warm-up learns to pick those coins more often that are sometimes on.
"""

import math
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.moments import Moments, blend, learning_rate
from exactdraw.gibbs.selection import prior
from exactdraw.gibbs.selection.companions import Companions
from exactdraw.gibbs.selection.lanes import Lanes
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind
from exactdraw.model.summing import SegmentSum
from exactdraw.tracing.dependence import selection

# A sweep makes a trial for each coin of a lane, within these limits.
_TRIALS = (2, 512)
# This share of trials leave the coefficients as they are, in case their fit is poor.
_PLAIN_SHARE = 0.2


class Tuning(NamedTuple):
    inclusion: Array
    coefficients: Moments


class _Menu(NamedTuple):
    """What stays the same through a sweep, for each (lane, place)."""

    weights: Array
    odds: prior.Odds


class _Walk(NamedTuple):
    key: Key
    on: Array
    free: Array
    log_densities: Array
    trials: Array
    accepted: Array


class Flips(Update):
    """Trials in every lane of one site of coins.

    Args:
        model: the model.
        name: the site of coins.
        gated: for each site that moves with them, the coin of each of its elements.
    """

    label = "SubsetGibbs"
    statistics = ("accept_rate",)

    def __init__(self, model: Model, name: str, gated: dict[str, np.ndarray]) -> None:
        self._coins = coins = Elements(model, [name])
        self._coordinates = coordinates = Coordinates(model, gated)
        whole = Elements(model, [name, *gated])
        positions = {n: np.searchsorted(model.active(name), x) for n, x in gated.items()}
        positions[name] = np.searchsorted(model.active(name), np.arange(model.sites[name].size))
        owners = {n: x.reshape(model.sites[n].shape) % coins.size for n, x in positions.items()}

        # The normaliser of a bounded count is costly, and no move changes it.
        self._has_odds = model.sites[name].kind is Kind.SUBSET and prior.has_odds(model, name)
        self._terms = [t for t in whole.terms if not (self._has_odds and t.site == name)]
        to_coins = selection(np.arange(whole.size), whole.spread(owners), (whole.size, coins.size))
        incidences = [whole.incidence[term] for term in self._terms]
        incidences = [None if each is None else each @ to_coins for each in incidences]
        self._cells = prior.cells(coins)
        self._lanes = lanes = Lanes(model, self._terms, incidences, self._cells)
        self._trials = min(max(lanes.width, _TRIALS[0]), _TRIALS[1])

        self._companions = None
        reason = "coins are added, dropped and swapped within the support"
        if coordinates.size:
            self._companions = Companions(coordinates, coordinates.spread(owners), coins.size)
            self._lane_of_coordinate = lanes.of_coin[self._companions.owners]
            self._by_lane = SegmentSum(model, self._lane_of_coordinate, lanes.count)
            reason += ", each with the coefficients that it gates"
        if lanes.count > 1:
            reason += f", in {lanes.count:,} independent sets at once"
        super().__init__(model, whole.names, reason)

    def init(self, key: Key, values: Values, num_warmup: int) -> Tuning:
        zeros = self.model.zeros
        return Tuning(zeros(self._coins.size), Moments.around(zeros(self._coordinates.size)))

    def step(self, key: Key, values: Values, tuning: Tuning, clock: Clock) -> Step:
        model, be = self.model, self.be
        key, enter_key = be.split(key)
        context = summing.prepare(model, values, self._terms, self.sites)
        menu = self._menu(values, tuning)
        on = self._coins.take(values)
        free = self._coordinates.flatten(enter_key, values)
        walk = be.while_loop(
            lambda walk: walk.trials < self._trials,
            lambda walk: self._try(context, menu, tuning, walk),
            _Walk(key, on, free, self._log_densities(context, on, free), model.like, model.like),
        )

        def learned() -> Tuning:
            rate = learning_rate(model, clock)
            inclusion = blend(model, tuning.inclusion, walk.on, rate)
            return Tuning(inclusion, tuning.coefficients.add(model, walk.free, rate))

        values = self._coordinates.unflatten(self._coins.put(values, walk.on), walk.free).values
        accept_rate = walk.accepted / (self._trials * self._lanes.count)
        return Step(values, clock.learn(model, learned, tuning), {"accept_rate": accept_rate})

    def _menu(self, values: Values, tuning: Tuning) -> _Menu:
        xp = self.xp
        zeros = self.model.zeros(self._coins.size)
        odds = prior.Odds(zeros, zeros, zeros + math.inf)
        if self._has_odds:
            odds = prior.odds(self._coins, values)
        is_free = self._arrange(self.model.array(xp.isfinite(odds.logits)))
        interest = is_free * self._arrange(xp.sqrt(tuning.inclusion * (1 - tuning.inclusion)))
        floor = (1 + xp.sum(interest, axis=-1, keepdims=True)) / self._lanes.width
        return _Menu(is_free * (interest + floor), prior.Odds(*map(self._arrange, odds)))

    def _try(self, context: Values, menu: _Menu, tuning: Tuning, walk: _Walk) -> _Walk:
        """One Metropolis trial in every lane."""
        model, be, xp = self.model, self.be, self.xp
        lanes = self._lanes
        key, uniform_key, companion_key = be.split(walk.key, 3)
        uniform = be.uniform(uniform_key, (6, lanes.count), model.like)
        flipped, log_ratio = self._pick(menu, self._arrange(walk.on) > 0, uniform[:3])
        is_flipped = xp.any(flipped[:, model.index(lanes.of_coin)] == self._numbers(), axis=0)
        on = xp.where(is_flipped, 1 - walk.on, walk.on)

        free = walk.free
        if self._companions:
            chosen = flipped[:1]
            if lanes.width > 1:
                chosen = xp.concat([flipped, self._bystander(walk.on * on, uniform[5])[None]])
            free, log_hastings = self._companions.propose(
                companion_key,
                lambda on, free: xp.sum(self._log_densities(context, on, free)),
                xp.stack([walk.on, on]),
                xp.where(uniform[3] < _PLAIN_SHARE, self._coins.size, chosen).T,
                free,
                tuning.coefficients,
            )
            log_ratio = log_ratio + log_hastings

        log_densities = self._log_densities(context, on, free)
        log_ratio = log_ratio + summing.valid(model, log_densities) - walk.log_densities
        # A lone coin that always flipped would return after two trials, which Barker's rule avoids.
        accepted = uniform[4] < (be.sigmoid if lanes.width == 1 else xp.exp)(log_ratio)
        if self._companions:
            free = xp.where(accepted[model.index(self._lane_of_coordinate)], free, walk.free)
        return _Walk(
            key,
            xp.where(accepted[model.index(lanes.of_coin)], on, walk.on),
            free,
            xp.where(accepted, log_densities, walk.log_densities),
            walk.trials + 1,
            walk.accepted + xp.sum(model.array(accepted)),
        )

    def _pick(self, menu: _Menu, on: Array, uniform: Array) -> tuple[Array, Array]:
        """The two coins to flip in each lane, and their log Hastings ratio times their prior odds.

        The number of coins stands for none. The ratio is 0 for a move out of the support.
        """
        model, be, xp = self.model, self.be, self.xp
        weights, odds = menu
        places = model.index(np.arange(self._lanes.width))
        cells = model.index(np.append(self._cells, -1)[self._lanes.coins])

        def draw(weights: Array, uniform: Array) -> Array:
            chosen = variates.choose(be, xp.log(weights), uniform, axis=-1)
            return (places == chosen[:, None]) & (weights > 0)

        def at(chosen: Array, table: Array) -> Array:
            return xp.sum(xp.where(chosen, table, 0), axis=-1, keepdims=True)

        # The kind of move depends on no coin's state, so it is as likely on the way back.
        first = draw(weights, uniform[0])
        kind = uniform[1][:, None]
        is_fixed = at(first, odds.at_least) == at(first, odds.at_most)
        is_across = (kind > 0.75) | (model.sites[self._coins.names[0]].kind is not Kind.SUBSET)
        is_swap = ((kind > 0.5) | is_fixed) & (self._lanes.width > 1)
        pool = xp.where(is_swap & (is_across | (cells == at(first, cells))), weights, 0.0)
        second = draw(
            xp.where(on == xp.any(first & on, axis=-1, keepdims=True), 0.0, pool), uniform[2]
        )
        new = on ^ first ^ second

        def chance(on: Array) -> Array:
            """Of the swap, in which either coin may come first, but for a common factor."""
            return 1 / at(on, pool) + 1 / at(~on, pool)

        log_ratio = xp.where(is_swap, xp.log(chance(new) / chance(on)), 0.0)
        log_ratio = log_ratio + at(new & ~on, odds.logits) - at(on & ~new, odds.logits)
        is_allowed = xp.any(xp.where(is_swap, second, first), axis=-1, keepdims=True)
        for chosen in (first, second):
            count = at(new & (cells == at(chosen, cells)), xp.ones_like(weights))
            is_outside = chosen & ((count < odds.at_least) | (count > odds.at_most))
            is_allowed = is_allowed & ~xp.any(is_outside, axis=-1, keepdims=True)
        flipped = xp.stack([self._coin_at(chosen & is_allowed) for chosen in (first, second)])
        return flipped, xp.where(is_allowed, log_ratio, -math.inf)[:, 0]

    def _bystander(self, stays_on: Array, uniform: Array) -> Array:
        """In half of the trials, one of each lane's coins that stay on. Otherwise none."""
        xp = self.xp
        table = self._arrange(stays_on)
        rank = xp.ceil(2 * uniform * xp.sum(table, axis=-1))
        is_chosen = (table > 0) & (xp.cumulative_sum(table, axis=-1) == rank[:, None])
        return self._coin_at(is_chosen)

    def _coin_at(self, is_chosen: Array) -> Array:
        """The coin at the flagged place of each lane, or the number of coins if there is none."""
        size = self._coins.size
        offsets = self.xp.where(is_chosen, self.model.index(self._lanes.coins - size), 0)
        return self.model.index(size + self.xp.sum(offsets, axis=-1))

    def _log_densities(self, context: Values, on: Array, free: Array) -> Array:
        values, log_jacobian = self._coordinates.unflatten(self._coins.put(context, on), free)
        found = self._lanes.log_densities(values)
        return found + self._by_lane(log_jacobian) if self._companions else found

    def _arrange(self, vector: Array) -> Array:
        """From a vector over the coins to a table of (lane, place), padded with zeros."""
        return self.xp.concat([vector, self.model.zeros(1)])[self.model.index(self._lanes.coins)]

    def _numbers(self) -> Array:
        return self.model.index(np.arange(self._coins.size))
