"""Coefficients that are switched on and off by a site of indicators.

An indicator rarely turns on beside a coefficient that has drifted under its prior. So each
coefficient gets a twin for the other state of its indicator, drawn from its prior if that state
is off and from a fit to its conditional if it is on, and the two trade places when the indicator
flips (the pseudo-priors of Carlin and Chib 1995). This is valid whether or not the indicators
really gate the coefficients.
"""

from typing import NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.conditional import Conditional, Given
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves import tangents
from exactdraw.gibbs.moves.adaptation import Moments
from exactdraw.gibbs.moves.slicing import LaneSlicer
from exactdraw.gibbs.sweep import Clock

_FITS_PER_COEFFICIENT = 12
_SLICE_WIDTH = 12


class Tuning(NamedTuple):
    slab: Moments
    """Of each coefficient while it is on, on the unconstrained scale."""
    sealed: Array
    """Whether warm-up never saw a coefficient that is off reach the rest of the model."""


class Twins(NamedTuple):
    on: Array
    off: Array
    log_odds: Array
    """What the twins' densities add to each indicator's log odds."""


class Gate:
    def __init__(self, model: Model, indicators: str, name: str, num_warmup: int) -> None:
        self.model, self.be, self.xp = model, model.be, model.be.xp
        self.indicators, self.name, self.num_warmup = indicators, name, num_warmup
        prior = [("log_prob", indicators), ("inside", indicators), ("inside", name)]
        self._conditional = Conditional(model, [name, indicators], without=prior)
        self.lanes = self._conditional.lanes
        self._terms = model.terms([name], without=prior)
        self._search = tangents.Search(model, self._density_when_on, self.lanes.work)
        self._slicer = LaneSlicer(model, self._conditional)
        self.twins, self._next = (
            model.host.compile(self._twins),
            model.host.compile(self._next_colour),
        )

    def init(self) -> Tuning:
        return Tuning(
            Moments.standard(self.model, *self.lanes.shape), self.model.like < self.num_warmup
        )

    def _twins(self, key: Key, values: Values, tuning: Tuning) -> tuple[Values, Tuning, Twins]:
        """Redraw the coefficients that are off, and give every coefficient its twin."""
        be, xp, model = self.be, self.xp, self.model
        keys = be.split(key, 5)
        on, now = values[self.indicators] != 0, values[self.name]
        all_off = {**values, self.indicators: xp.zeros_like(values[self.indicators])}
        prior = model.host.run(all_off).statements[self.name].law
        fresh = model.host.draw(keys[0], prior, self.lanes.shape)
        if self.name in model.edged:  # The host's draw may have rounded to the bound itself.
            free = model.unconstrain({**all_off, self.name: fresh}, self.name)
            fresh = model.constrain(all_off, self.name, free)[0]

        # One Metropolis step serves all that are off, and always accepts if they are sealed off.
        redrawn = xp.where(on, now, fresh)
        before, after = (
            model.total({**values, self.name: x}, self._terms) - xp.sum(prior.log_prob(x))
            for x in (now, redrawn)
        )
        accepted = xp.log(be.uniform(keys[1], (), before)) < after - before
        now = xp.where(accepted, redrawn, now)
        sealed = xp.abs(after - before) <= 1e-3 + 64 * xp.finfo(before.dtype).eps * xp.abs(before)
        values = {**values, self.name: now}

        # The slab is a Student t with 2 degrees of freedom.
        centre, scale = tuning.slab.mean, xp.sqrt(tuning.slab.variance)
        u = be.uniform(keys[2], self.lanes.shape, scale)
        free = centre + scale * (2 * u - 1) / xp.sqrt(2 * u * (1 - u))
        free = xp.where(on, model.unconstrain(values, self.name), free)
        drawn, log_jacobian = model.constrain(values, self.name, xp.astype(free, now.dtype))
        log_slab = -1.5 * xp.log(2 + ((free - centre) / scale) ** 2) - xp.log(scale) - log_jacobian
        off = xp.where(on, fresh, now)
        twins = Twins(xp.where(on, now, drawn), off, prior.log_prob(off) - log_slab)

        # Where the gate leaks, twins may be a hindrance, so half of the sweeps do without them.
        use = tuning.sealed | (be.uniform(keys[3], (), before) < 0.5)
        twins = Twins(*(xp.where(use, a, b) for a, b in zip(twins, (now, now, 0.0), strict=True)))
        return values, tuning._replace(sealed=tuning.sealed & sealed), twins

    def refresh(self, key: Key, values: Values, tuning: Tuning) -> Values:
        """A slice step for each coefficient that matters to the rest of the model."""
        be = self.be

        def update(state: tuple[Key, Values, Array]) -> tuple[Key, Values, Array]:
            (key, here), (_, values, pending) = be.split(state[0]), state
            colour, width, active, pending = self._next(pending, tuning.slab.variance)
            return key, self._slicer.step(here, Given(values, colour), width, active), pending

        matters = (values[self.indicators] != 0) | ~tuning.sealed
        return be.while_loop(lambda state: self.xp.any(state[2]), update, (key, values, matters))[1]

    def _next_colour(self, pending: Array, variance: Array) -> tuple[Array, Array, Array, Array]:
        """The first colour with work to do, its widths and lanes, and what is then left."""
        xp, lanes = self.xp, self.lanes
        colour_of = xp.reshape(self.model.arange(lanes.units) % lanes.colours, lanes.shape)
        colour = xp.min(xp.where(pending, colour_of, lanes.units))
        width = _SLICE_WIDTH * xp.sqrt(lanes.take(variance, colour))
        active = lanes.take(pending, colour) & lanes.live(colour)
        return colour, width, active, pending & (colour_of != colour)

    def learn(self, values: Values, tuning: Tuning, clock: Clock) -> Tuning:
        """Fit a normal to what the conditional of the next few colours would be if they were on."""
        xp, lanes, model = self.xp, self.lanes, self.model
        visits = -(-_FITS_PER_COEFFICIENT * lanes.colours // max(self.num_warmup, 1))

        def fit(state: tuple[Array, Moments]) -> tuple[Array, Moments]:
            visit, slab = state
            colour, rounds = (
                visit % lanes.colours,
                self.be.asarray(visit // lanes.colours, model.like),
            )
            own = Moments(*(lanes.take(x, colour) for x in slab))
            placement = self._search(
                Given(values, colour), own.mean, xp.sqrt(own.variance), lanes.live(colour)
            )
            centre, scale = tangents.newton(xp, placement, limit=4.0)
            # The first two thirds forget at once, as the rest of the model is still settling.
            settled = xp.clip(rounds - _FITS_PER_COEFFICIENT // 3, min=0.0)
            rate = xp.where(placement.good, 1 / (1 + settled), 0.0)
            own = own.add(model, centre, rate, scale**2)
            return visit + 1, Moments(
                *(lanes.put(a, colour, b) for a, b in zip(slab, own, strict=True))
            )

        first, last = clock.step * visits, (clock.step + 1) * visits
        slab = self.be.while_loop(lambda state: state[0] < last, fit, (first, tuning.slab))[1]
        return tuning._replace(slab=slab)

    def _density_when_on(self, given: Given, free: Array) -> Array:
        on = self.lanes.put(given.values[self.indicators], given.colour, self.xp.ones_like(free))
        given = Given({**given.values, self.indicators: on}, given.colour)
        return self._conditional.log_density(given, free)
