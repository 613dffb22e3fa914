"""The Gibbs update of a vector of coins, with or without bounds on its count."""

from functools import partial
from typing import Any, NamedTuple

from exactdraw import counts
from exactdraw.backend import Array, Key
from exactdraw.gibbs.lanes import Lanes, valid
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves import gate
from exactdraw.gibbs.moves.adaptation import blend, learning_rate
from exactdraw.gibbs.moves.flips import Flips, Rows
from exactdraw.gibbs.sites import Kind
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task

# A sweep makes this many trials for each coin in the rarer state, and for two more.
_TRIALS_PER_COIN = 3


class Tuning(NamedTuple):
    inclusion: Array
    """How often each coin was on in warm-up. Trials favour the coins that like to change."""
    minority: Array
    """The usual number of coins in a row that are in the rarer state, on or off."""
    gate: gate.Tuning | None


def likelihood_lanes(model: Model, sites: tuple[str, ...], unit: int = 1) -> Lanes:
    """The lanes of all but the prior of the coins, which is known by its logits and bounds."""
    known = [("log_prob", sites[0]), *(("inside", name) for name in sites)]
    return Lanes(model, sites, unit, without=known)


class Subset(Move):
    """`task.sites` are the coins and, if there is a second site, the coefficients they gate."""

    label = "SubsetGibbs"
    statistics = ("accept_rate",)

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self.name = task.sites[0]
        gated = task.sites[1:]
        self.gate = gate.Gate(model, self.name, gated[0], num_warmup) if gated else None
        self.bounded = model.sites[self.name].kind is Kind.SUBSET
        self.lanes = likelihood_lanes(model, task.sites)
        self.factorises = self.lanes.independent
        if not self.factorises:
            self.lanes = likelihood_lanes(model, task.sites, unit=self.lanes.shape[-1])
            self._flips = Flips(model, self._likelihood, self.lanes.work)

    def init(self, key: Key, values: Values) -> Tuning:
        inclusion = self.model.zeros(*self.lanes.shape) + 0.5
        return Tuning(inclusion, self.model.like + 4, self.gate.init() if self.gate else None)

    def step(
        self, key: Key, values: Values, tuning: Tuning, clock: Clock
    ) -> tuple[Values, Tuning, Statistics]:
        be, (twin_key, key, refresh_key) = self.be, self.be.split(key, 3)
        logits, twins, seen = self.model.get(values, ("logits", self.name))[0], None, tuning
        logits = self.xp.broadcast_to(be.asarray(logits, self.model.like), self.lanes.shape)
        if self.gate and tuning.gate:
            values, gate_tuning, twins = self.gate.twins(twin_key, values, tuning.gate)
            logits, seen = logits + twins.log_odds, tuning._replace(gate=gate_tuning)
        update = self._draw if self.factorises else partial(self._walk, tuning)
        values, accept_rate = update(key, values, twins, logits)
        if self.gate and tuning.gate:
            values = self.gate.refresh(refresh_key, values, tuning.gate)
        tuning = be.cond(clock.warming, partial(self._learn, values, seen, clock), lambda: tuning)
        return values, tuning, {"accept_rate": accept_rate}

    def _with(self, values: Values, twins: gate.Twins | None, on: Array) -> Values:
        values = {**values, self.name: self.xp.astype(on, values[self.name].dtype)}
        if twins is not None:
            values[self.task.sites[1]] = self.xp.where(on != 0, twins.on, twins.off)
        return values

    def _bounds(self, values: Values) -> list[Any]:
        if not self.bounded:
            return [0, self.lanes.shape[-1]]
        return self.model.get(values, ("at_least", self.name), ("at_most", self.name))

    def _draw(self, key: Key, values: Values, twins: Any, logits: Array) -> tuple[Values, float]:
        """The likelihood only shifts each coin's log odds, so the whole site is drawn exactly."""
        be, xp = self.be, self.xp
        off, on = (
            valid(xp, self.lanes.log_density(self._with(values, twins, state), None))
            for state in (xp.zeros_like(logits), xp.ones_like(logits))
        )
        logits = xp.where(xp.isinf(logits), logits, logits + xp.reshape(on - off, logits.shape))
        if self.bounded:
            drawn = counts.draw(self.model.host.be, key, logits, *self._bounds(values))
        else:
            drawn = be.uniform(key, logits.shape, logits) < be.sigmoid(logits)
        return self._with(values, twins, drawn), 1.0

    def _likelihood(self, context: Any, rows: Array) -> Array:
        values, twins, colour = context
        on = self.lanes.put(values[self.name], colour, rows)
        return self.lanes.log_density(self._with(values, twins, on), colour)

    def _walk(
        self, tuning: Tuning, key: Key, values: Values, twins: Any, logits: Array
    ) -> tuple[Values, Array]:
        be, xp, lanes = self.be, self.xp, self.lanes
        length, free = lanes.shape[-1], xp.isfinite(logits)
        at_least, at_most = (be.asarray(x, logits)[..., None] for x in self._bounds(values))
        prior = Rows(
            logits,
            at_least,
            at_most,
            xp.where(free, tuning.inclusion + (tuning.minority + 1) / (2 * length), 0.0),
            xp.where(free, 1.1 - tuning.inclusion, 0.0),
        )
        key, count_key = be.split(key)
        # A fixed number of trials that are all accepted could never change the parity of a count.
        trials = xp.floor(
            _TRIALS_PER_COIN * (tuning.minority + 2) + 2 * be.uniform(count_key, (), logits)
        )

        def update(colour: Any, state: tuple[Key, Values, Array]) -> tuple[Key, Values, Array]:
            key, values, total = state
            key, here = be.split(key)
            on, *parts = (
                xp.reshape(lanes.take(x, colour), (lanes.count, length))
                for x in (values[self.name] != 0, *prior)
            )
            rows = Rows(parts[0], parts[1][:, 0], parts[2][:, 0], *parts[3:])
            each = xp.where(lanes.live(colour), trials, 0.0)
            on, accepted = self._flips(here, (values, twins, colour), rows, on, each)
            values = self._with(values, twins, lanes.put(values[self.name], colour, on))
            return key, values, total + accepted

        _, values, accepted = lanes.each_colour(update, (key, values, self.model.like))
        return values, accepted / (trials * lanes.units)

    def _learn(self, values: Values, tuning: Tuning, clock: Clock) -> Tuning:
        xp, model, rate = self.xp, self.model, learning_rate(self.model, clock)
        on = self.be.asarray(values[self.name], model.like)
        rows = xp.reshape(on, (-1, *self.lanes.shape[-1:]))
        minority = xp.max(xp.minimum(xp.sum(rows, axis=-1), xp.sum(1 - rows, axis=-1)))
        return Tuning(
            blend(model, tuning.inclusion, on, rate),
            blend(model, tuning.minority, minority, rate),
            self.gate.learn(values, tuning.gate, clock) if self.gate and tuning.gate else None,
        )
