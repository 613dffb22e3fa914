"""Variable selection in a linear predictor: informed moves with the coefficients integrated out.

A few Gibbs steps on the slots, under a normal surrogate, propose a model. One Metropolis test
against the true density then accepts or rejects them all (the surrogate transitions of Liu 2001).
With normal data and priors the test only corrects rounding, and the coefficients are drawn exactly.
Otherwise they are proposed with the model, from its Laplace approximation.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.integrals.normal import is_quadratic
from exactdraw.gibbs.moments import Moments, blend, learning_rate
from exactdraw.gibbs.selection import parameters, prior, share, slots
from exactdraw.gibbs.selection.laplace import Fit, Laplace
from exactdraw.gibbs.selection.predictor import Predictor, is_uniform
from exactdraw.gibbs.selection.slab import Slab, ungated_priors
from exactdraw.gibbs.selection.slots import Arrangement, Slots
from exactdraw.gibbs.selection.surrogate import Geometry, Surrogate
from exactdraw.gibbs.update import Assignment, Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.sites import Kind

_MOST_SLOTS = 24
# The least number of empty slots, on average.
_EMPTY_SLOTS = 3
# Warm-up lengthens the scans between two tests while more than this share of them is accepted.
_TARGET_ACCEPTANCE = 0.7
# This share of the scans flatten the Bayes factors, in case the surrogate overrates a column.
_TEMPERED_SHARE = 0.1
# Beyond about this many deviations, proposed coefficients have tails heavier than exponential.
_TAIL = 4.0
# The geometry is fitted in each of so many first sweeps, and so many more times in warm-up.
_FITS = 12
# The log of the largest factor by which one step scales the coefficients.
_LONGEST_STRETCH = 2.5


class Tuning(NamedTuple):
    geometry: Geometry
    anchor: Array
    """The mean of the fitted predictor, at which the next geometry will be found."""
    usage: Array
    """How many sweeps have ended with each column on."""
    size: Array
    """The mean number of columns that are on."""
    scan_length: Array
    parameters: Moments


class _State(NamedTuple):
    """The moving sites between two windows of slots."""

    on: Array
    effects: Array
    ungated: Array
    predictor: Array
    fitted: Array
    """The predictor at the mode of the current model."""
    tests: Array
    accepted: Array


class _Point(NamedTuple):
    """The moving sites within a window."""

    slots: Array
    noise: Array
    coefficients: Array
    predictor: Array
    fitted: Array
    log_weight: Array
    """The log of the density over that of the proposal, but for the prior odds of the coins."""


class Regression(Update):
    """The update of the coins, the coefficients and the scalars that they share.

    Args:
        predictor: the gated linear predictor.
        names: the sites from which it may take the scalars that the columns share.
    """

    label = "SubsetGibbs"
    statistics = ("accept_rate",)

    def __init__(self, predictor: Predictor, names: Sequence[str]) -> None:
        model = predictor.model
        coins = predictor.coins
        self._predictor = predictor
        self._surrogate = Surrogate(predictor)
        self._coins = Elements(model, [coins])
        self._coefficients = Elements(model, [predictor.coefficients])
        self._share = share.find(model, coins, names)
        self.integrated = (self._share.name,) if self._share else ()
        left = [name for name in names if name not in self.integrated]
        self._parameters = parameters.find(predictor, left)
        self.bounded = [name for name in predictor.ungated.names if is_uniform(model, name)]
        """The ungated sites with uniform priors. Only the Metropolis tests see their bounds."""
        unbounded = set(predictor.ungated.names) - set(self.bounded)
        self._ungated_terms = [term for term in model.terms if term.site in unbounded]
        self._coin_terms = [
            t for t in model.terms_on([coins]) if t.site != coins and t not in predictor.likelihood
        ]

        self._cells = prior.cells(self._coins) if model.sites[coins].kind is Kind.SUBSET else None
        self._width = min(self._coins.size, self._most_on() + _EMPTY_SLOTS + 1, _MOST_SLOTS)
        linear = [predictor.coefficients, *predictor.ungated.names]
        self._is_exact = is_quadratic(model, linear) and all(
            model.factors[term.site].family is Family.NORMAL for term in model.terms_on(linear)
        )
        how = (
            "with the coefficients integrated out"
            if self._is_exact
            else "under a normal surrogate, with a Metropolis test"
        )
        reason = (
            f"a gated linear predictor: informed choices among {self._coins.size:,} columns, {how}"
        )
        super().__init__(model, [coins, *linear, *(each.name for each in self._parameters)], reason)

    def assignments(self) -> list[Assignment]:
        shared = [each.name for each in self._parameters]
        how = "a single value, with the coefficients that are off integrated out"
        return [
            Assignment(
                self.label, [name for name in self.sites if name not in shared], self.reason
            ),
            Assignment("slice", shared, how),
            Assignment("integrated out", self.integrated, "a beta share, redrawn given the count"),
        ]

    def init(self, key: Key, values: Values, num_warmup: int) -> Tuning:
        model = self.model
        off = model.zeros(self._coins.size)
        # Were these zeros a constant, XLA would find the geometry as it compiles, and slowly.
        usage = 0 * self.be.uniform(key, off.shape, off)
        geometry = self._surrogate.geometry(values, self._predictor.offset(values, off), usage)
        return Tuning(
            geometry,
            geometry.anchor,
            usage,
            model.like,
            model.like + (2 * self._width if self._is_exact else 2),
            Moments.around(model.zeros(len(self._parameters))),
        )

    def step(self, key: Key, values: Values, tuning: Tuning, clock: Clock) -> Step:
        model, be, xp = self.model, self.be, self.xp
        predictor = self._predictor
        keys = be.split(key, 4 + len(self._parameters))
        key, slab_key, share_key, stretch_key, *parameter_keys = keys
        tuning = self._with_geometry(values, tuning, clock)
        state = self._enter(values, clock)

        # Enough windows to visit each column that is on about once.
        slot_count = tuning.size + self._empty_slots(tuning)
        windows = xp.clip(xp.round(slot_count / self._width), min=1.0)

        def advance(loop: tuple[Array, Key, _State]) -> tuple[Array, Key, _State]:
            key, here = be.split(loop[1])
            return loop[0] + 1, key, self._window(here, values, tuning, clock, loop[2])

        state = be.while_loop(lambda loop: loop[0] < windows, advance, (model.like, key, state))[2]
        if not self._is_exact:
            state = self._stretch(stretch_key, values, state)

        values = predictor.ungated.put(self._coins.put(values, state.on), state.ungated)
        values = predictor.given(values, state.predictor)
        if self._share:
            values = self._share.redraw(share_key, values, state.on)
        free = [model.zeros(0)]
        for k, parameter in enumerate(self._parameters):
            variance = tuning.parameters.variance[k : k + 1]
            values, point = parameter.step(
                parameter_keys[k], values, state.on, state.effects, variance
            )
            free.append(point)
        slab = Slab(predictor, values)
        coefficients = xp.where(state.on > 0, state.effects / slab.scales, slab.draw(slab_key))
        values = self._coefficients.put(values, coefficients)

        accept_rate = state.accepted / xp.clip(state.tests, min=1.0)
        learn = partial(self._learn, tuning, clock, state, xp.concat(free), accept_rate)
        learned = clock.learn(model, learn, tuning[1:])
        return Step(values, Tuning(tuning.geometry, *learned), {"accept_rate": accept_rate})

    def _enter(self, values: Values, clock: Clock) -> _State:
        model, xp = self.model, self.xp
        on = self._coins.take(values)
        if clock.num_warmup and not self._coin_terms:
            # A start with more columns than rows fits any data, and would take ages to leave.
            odds = prior.odds(self._coins, values)
            is_optional = (odds.at_least <= 0) & (odds.logits < math.inf)
            on = xp.where(is_optional & (clock.sweep == 0), 0.0, on)
        effects = self._coefficients.take(values) * self._predictor.scales(values)
        blank = model.zeros(self._predictor.node.size)
        ungated = self._predictor.ungated.take(values)
        return _State(on, effects, ungated, blank, blank, model.like, model.like)

    def _window(
        self, key: Key, values: Values, tuning: Tuning, clock: Clock, state: _State
    ) -> _State:
        """Two passes over the first slots of a new deal, given the columns in all the others."""
        model, be, xp = self.model, self.be, self.xp
        predictor = self._predictor
        size = self._coins.size
        key, deal_key = be.split(key)
        rate = xp.clip(self._empty_slots(tuning) / xp.clip(size - tuning.size, min=1.0), max=1.0)
        dealt, existing = slots.deal(model, deal_key, state.on, rate, self._width)

        slab = Slab(predictor, values)
        values = self._coefficients.put(values, state.effects / slab.scales)
        offset = predictor.offset(
            values, state.on - self._spread(dealt, model.zeros(self._width) + 1)
        )
        inside = xp.clip(dealt, max=size - 1)
        effects = xp.where(dealt < size, state.effects[inside], 0.0)
        current = offset + effects @ predictor.columns[inside]
        current = current + state.ungated @ model.array(predictor.ungated_columns)
        context = predictor.given(values, tuning.geometry.anchor)
        context = summing.prepare(model, context, predictor.likelihood, self._linear_sites())

        ungated = ungated_priors(predictor.ungated, values)
        quadratic = self._surrogate.quadratic(context, tuning.geometry, offset, ungated)
        surrogate = (self._surrogate, tuning.geometry, quadratic)
        odds = prior.odds(self._coins, values)
        steps = Slots(model, surrogate, slab.normals, odds, self._cells, rate, self._share)
        laplace = Laplace(
            predictor, *surrogate, context, offset, ungated, slab.normals, self._is_exact
        )
        length = xp.minimum(xp.round(tuning.scan_length), 2 * existing)
        tests = xp.ceil(2 * existing / xp.clip(length, min=1.0))

        # The first turn makes no step and weighs the current point, so that the fit is traced once.
        def test(
            loop: tuple[Array, Key, Arrangement, _Point, Array],
        ) -> tuple[Array, Key, Arrangement, _Point, Array]:
            turn, key, arrangement, point, accepted = loop
            key, scan_key, noise_key, uniform_key = be.split(key, 4)
            tempering, memory, threshold = be.uniform(uniform_key, (3,), model.like)
            is_first = turn == 0
            temper = model.like + 1
            if not self._is_exact:
                temper = xp.clip(tempering / _TEMPERED_SHARE, max=1.0) ** 4
            count = xp.where(is_first, 0.0, length)
            proposed, log_hastings = steps.scan(scan_key, arrangement, existing, count, temper)
            new = self._propose(noise_key, laplace, slab, proposed, point, memory, is_first)
            # Until the anchor is near the data, a true gain counts even if it was overrated.
            is_early = clock.sweep < clock.num_warmup // 4
            log_hastings = xp.where(is_early, xp.clip(log_hastings, min=0.0), log_hastings)
            passes = xp.log(threshold) < new.log_weight - point.log_weight + log_hastings
            keep = partial(xp.where, passes | is_first)
            return (
                turn + 1,
                key,
                Arrangement(*map(keep, proposed, arrangement)),
                _Point(*map(keep, new, point)),
                accepted + model.array(passes & ~is_first),
            )

        coefficients = xp.concat([state.ungated, effects])
        point = _Point(dealt, 0 * coefficients, coefficients, current, current, model.like)
        first = (model.like, key, steps.arrange(dealt, state.on), point, state.accepted)
        _, _, arrangement, point, accepted = be.while_loop(
            lambda loop: loop[0] <= tests, test, first
        )

        count = predictor.ungated.size
        is_new = self._spread(point.slots, model.zeros(self._width) + 1) > 0
        return _State(
            arrangement.on,
            xp.where(is_new, self._spread(point.slots, point.coefficients[count:]), state.effects),
            point.coefficients[:count],
            point.predictor,
            point.fitted,
            state.tests + tests,
            accepted,
        )

    def _propose(
        self,
        key: Key,
        laplace: Laplace,
        slab: Slab,
        arrangement: Arrangement,
        last: _Point,
        uniform: Array,
        is_first: Array,
    ) -> _Point:
        """Coefficients for a proposed model, or in the first turn the `last` ones, weighed."""
        model, xp = self.model, self.xp
        ungated = self._predictor.ungated
        count = ungated.size

        def log_prior(coefficients: Array) -> Array:
            values = ungated.put(laplace.values, coefficients[:count])
            found = summing.total(model, values, self._ungated_terms)
            return found + slab.log_density(arrangement.slots, coefficients[count:])

        fit = laplace.fit(arrangement.slots, log_prior)
        noise = self.be.normal(key, fit.mode.shape, model.like)
        if self._is_exact:
            coefficients, predictor = fit.coefficients_at(noise)
            log_weight = fit.log_evidence
            keeps_last = ~xp.isfinite(log_weight)
        else:
            is_used = xp.concat([model.zeros(count) == 0, arrangement.slots < self._coins.size])
            noise = self._correlated(fit, last, noise, uniform, is_first, is_used)
            coefficients, predictor = fit.coefficients_at(_TAIL * xp.sinh(noise / _TAIL))
            keeps_last = is_first
        coefficients = xp.where(keeps_last, last.coefficients, coefficients)
        predictor = xp.where(keeps_last, last.predictor, predictor)
        if not self._is_exact:
            by_noise = xp.where(is_used, noise**2 / 2 + xp.log(xp.cosh(noise / _TAIL)), 0.0)
            log_weight = self._predictor.log_likelihood(laplace.values, predictor)
            log_weight = log_weight + log_prior(coefficients) + fit.log_volume + xp.sum(by_noise)
            log_weight = self._within_bounds(coefficients[:count], log_weight)
        values = self._coins.put(laplace.values, arrangement.on)
        log_weight = summing.valid(
            model, log_weight + summing.total(model, values, self._coin_terms)
        )
        return _Point(arrangement.slots, noise, coefficients, predictor, fit.predictor, log_weight)

    def _correlated(
        self, fit: Fit, last: _Point, fresh: Array, uniform: Array, is_first: Array, is_used: Array
    ) -> Array:
        """Standard noise that keeps a random part of the last (Neal 1999).

        The errors of two Laplace approximations then partly cancel, however many columns are on.
        """
        xp = self.xp
        present = _TAIL * xp.asinh(fit.noise_at(last.coefficients, last.predictor) / _TAIL)
        renewed = xp.clip(2 * uniform, max=1.0)
        mixed = xp.sqrt(1 - renewed**2) * last.noise + renewed * fresh
        return xp.where(is_first, xp.where(is_used & xp.isfinite(present), present, fresh), mixed)

    def _stretch(self, key: Key, values: Values, state: _State) -> _State:
        """A Metropolis step that scales all the coefficients in the model by one factor.

        If they separate the data, only the prior ends that ray, far beyond any Laplace proposal.
        """
        model, be, xp = self.model, self.be, self.xp
        predictor = self._predictor
        slab = Slab(predictor, values)
        offset = predictor.offset(values, 0 * state.on)
        context = predictor.given(values, state.predictor)
        context = summing.prepare(model, context, predictor.likelihood, self._linear_sites())

        def scaled(factor: Array) -> _State:
            return state._replace(
                effects=factor * state.effects,
                ungated=factor * state.ungated,
                predictor=state.predictor + (factor - 1) * (state.predictor - offset),
            )

        def log_density(point: _State) -> Array:
            found = xp.sum(xp.where(point.on > 0, slab.log_densities(point.effects), 0.0))
            moved = predictor.ungated.put(context, point.ungated)
            found = found + summing.total(model, moved, self._ungated_terms)
            found = found + predictor.log_likelihood(context, point.predictor)
            return summing.valid(model, self._within_bounds(point.ungated, found))

        step, threshold = be.uniform(key, (2,), model.like)
        log_factor = _LONGEST_STRETCH * (2 * step - 1)
        log_ratio = log_density(scaled(xp.exp(log_factor))) - log_density(state)
        log_ratio = log_ratio + log_factor * (xp.sum(state.on) + predictor.ungated.size)
        return scaled(xp.where(xp.log(threshold) < log_ratio, xp.exp(log_factor), 1.0))

    def _within_bounds(self, ungated: Array, log_density: Array) -> Array:
        """`log_density`, or -inf if an ungated coefficient is outside its support."""
        model, xp = self.model, self.xp
        for name in self.bounded:
            x = self._predictor.ungated.part(ungated, name)
            low, high = (model.get({}, model.factors[name].parameters[k]) for k in ("low", "high"))
            log_density = xp.where(xp.all((low < x) & (x < high)), log_density, -math.inf)
        return log_density

    def _with_geometry(self, values: Values, tuning: Tuning, clock: Clock) -> Tuning:
        """The tuning, whose geometry is found anew now and then in warm-up."""
        if not clock.num_warmup:
            return tuning
        period = max(clock.num_warmup // _FITS, 1)
        is_due = (clock.sweep < _FITS) | ((clock.num_warmup - 1 - clock.sweep) % period == 0)
        geometry = self.be.cond(
            is_due & (clock.sweep < clock.num_warmup),
            lambda: self._surrogate.geometry(values, tuning.anchor, tuning.usage),
            lambda: tuning.geometry,
        )
        return tuning._replace(geometry=geometry)

    def _learn(
        self, tuning: Tuning, clock: Clock, state: _State, free: Array, accept_rate: Array
    ) -> tuple[Array, Array, Array, Array, Moments]:
        """All of the tuning but the geometry."""
        model, xp = self.model, self.xp
        rate = learning_rate(model, clock)
        quick = xp.where(clock.sweep < _FITS, 1.0, rate)
        length = tuning.scan_length * xp.exp(2 * rate * (accept_rate - _TARGET_ACCEPTANCE))
        return (
            blend(model, tuning.anchor, state.fitted, quick),
            tuning.usage + state.on,
            blend(model, tuning.size, xp.sum(state.on), quick),
            xp.clip(length, 1.0, 2.0 * self._width),
            tuning.parameters.add(model, free, rate),
        )

    def _empty_slots(self, tuning: Tuning) -> Array:
        return self.xp.clip(tuning.size / 2, min=_EMPTY_SLOTS)

    def _spread(self, slots: Array, by_slot: Array) -> Array:
        """From a vector over the slots to one over the columns."""
        return self.be.segment_sum(by_slot, slots, self._coins.size + 1)[:-1]

    def _linear_sites(self) -> list[str]:
        predictor = self._predictor
        return [predictor.coins, predictor.coefficients, *predictor.ungated.names]

    def _most_on(self) -> int:
        """The cap on the count, if it is one known number."""
        model = self._coins.model
        cap = model.factors[self._predictor.coins].parameters.get("at_most")
        known = None if cap is None else model.known(cap)
        if known is None or self._cells is None or self._cells.any():
            return self._coins.size
        return int(np.max(known))
