"""Redraw a few shared parameters while the random effects follow them.

Given its effects, the location and scale of a hierarchy can barely move. Interweaving (Yu and
Meng 2011) also updates them with the standardised effects held fixed. Here each effect is
standardised by a normal approximation to its whole conditional, the prior times what warm-up
learned about its likelihood. That suits weak data and strong data alike, and leaves the
parameters with nearly their marginal posterior. Any approximation gives a valid move, as it is
only a change of variables.

The parameters take elliptical slice steps around a Student t fitted in warm-up (Nishihara, Murray
and Adams 2014).
"""

import math
from functools import partial
from typing import Any, NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.block import Block
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves.adaptation import Moments, blend, learning_rate
from exactdraw.gibbs.moves.slicing import Slicer
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task

_DEGREES_OF_FREEDOM = 8


class Fit(NamedTuple):
    """What is known of one site of effects, flattened, on the unconstrained scale."""

    precision: Array
    pull: Array
    """The log likelihood of an effect x is near `pull * x - precision * x^2 / 2`."""
    shift: Array
    stretch: Array
    """What remains of the change in mean and log scale, for a unit of each whitened parameter."""
    moments: Moments


class Tuning(NamedTuple):
    mean: Array
    covariance: Array
    root: Array
    inverse_root: Array
    fits: dict[str, Fit]


class Interweave(Move):
    """`task.sites` are the parameters, and `task.options` names the sites of effects."""

    label = "interweaving"

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self.parameters = Block(model, task.sites)
        self.effects = {name: Block(model, [name]) for name in task.options}
        self.changes = (*task.sites, *task.options)
        self.terms = Block(model, self.changes).terms
        self.size = self.parameters.size
        compile = model.host.compile
        self._slicer = Slicer(model, self._density_on_ellipse)
        self._enter, self._leave = compile(self._standardise), compile(self._restore)
        self._ellipse, self._turn = compile(self._draw_ellipse), compile(self._on_ellipse)
        self._learn = compile(self._learn_from)

    def init(self, key: Key, values: Values) -> Tuning:
        zeros, size = self.model.zeros, self.size
        fits = {
            name: Fit(
                zeros(effect.size) + 1,
                zeros(effect.size),
                zeros(size, effect.size),
                zeros(size, effect.size),
                Moments.standard(self.model, effect.size),
            )
            for name, effect in self.effects.items()
        }
        identity = self.model.identity(size)
        return Tuning(zeros(size), identity, identity, identity, fits)

    def step(
        self, key: Key, values: Values, tuning: Tuning, clock: Clock
    ) -> tuple[Values, Tuning, Statistics]:
        white, standard = self._enter(values, tuning)

        def slide(state: tuple[Key, Array], _: None) -> tuple[tuple[Key, Array], None]:
            key, ellipse_key, slice_key = self.be.split(state[0], 3)
            ellipse, turn, always = self._ellipse(ellipse_key, state[1])
            angle = self._slicer.offset(
                slice_key, (values, tuning, standard, ellipse), turn, always
            )
            return (key, self._turn(ellipse, angle)), None

        (_, white), _ = self.be.scan(slide, (key, white), length=(self.size + 1) // 2)
        values = self._leave(values, tuning, white, standard)
        learn = partial(self._learn, values, tuning, clock.step)
        return values, self.be.cond(clock.warming, learn, lambda: tuning), {}

    # The change of variables

    def _prior(self, values: Values, name: str) -> tuple[Array, Array]:
        """The location and precision of a site of effects; zeros if it has no such parameters."""
        xp, shape = self.xp, self.model.sites[name].shape
        if ("loc", name) not in self.model.nodes or self.model.parents(name, "loc", "scale") - {
            *list(self.model.sites)[: list(self.model.sites).index(name)]
        }:
            return self.model.like, self.model.like
        found = self.model.get(values, ("loc", name), ("scale", name))
        loc, scale = (self.be.asarray(x, self.model.like) for x in found)
        return tuple(xp.reshape(xp.broadcast_to(x, shape), (-1,)) for x in (loc, 1 / scale**2))

    def _frame(self, values: Values, name: str, fit: Fit, white: Array) -> tuple[Array, Array]:
        """The mean and scale by which a site of effects is standardised."""
        xp = self.xp
        loc, prior_precision = self._prior(values, name)
        variance = 1 / (fit.precision + prior_precision)
        scale = xp.sqrt(variance)
        mean = variance * (fit.pull + prior_precision * loc) + scale * (white @ fit.shift)
        return mean, scale * xp.exp(white @ fit.stretch)

    def _standardise(self, values: Values, tuning: Tuning) -> tuple[Array, dict[str, Array]]:
        white = tuning.inverse_root @ (self.parameters.flatten(values) - tuning.mean)
        standard = {}
        for name, effect in self.effects.items():
            mean, scale = self._frame(values, name, tuning.fits[name], white)
            standard[name] = (effect.flatten(values) - mean) / scale
        return white, standard

    def _transport(
        self, values: Values, tuning: Tuning, white: Array, standard: dict[str, Array]
    ) -> tuple[Values, Array]:
        """The inverse of `_standardise`, and its log Jacobian."""
        values, log_jacobian = self.parameters.unflatten(values, tuning.mean + tuning.root @ white)
        for name, effect in self.effects.items():
            mean, scale = self._frame(values, name, tuning.fits[name], white)
            values, stretch = effect.unflatten(values, mean + scale * standard[name])
            log_jacobian = log_jacobian + stretch + self.xp.sum(self.xp.log(scale))
        return values, log_jacobian

    def _restore(self, values: Values, *coordinates: Any) -> Values:
        """The values at the new point, or the old ones if the change of variables overflowed."""
        xp = self.xp
        moved, log_jacobian = self._transport(values, *coordinates)
        names = self.changes
        finite = xp.isfinite(sum((xp.sum(moved[name]) for name in names), log_jacobian))
        return {**values, **{name: xp.where(finite, moved[name], values[name]) for name in names}}

    def _density(self, *point: Any) -> Array:
        values, log_jacobian = self._transport(*point)
        return self.model.total(values, self.terms) + log_jacobian

    # The elliptical slice step

    def _draw_ellipse(self, key: Key, white: Array) -> tuple[tuple[Array, Array], Array, Array]:
        """An ellipse through `white`, the width of a full turn, and a true flag."""
        xp = self.xp
        noise = self.be.normal(key, (2 * self.size + _DEGREES_OF_FREEDOM,), white)
        chi_squared = xp.sum(noise[self.size :] ** 2)
        scale = xp.sqrt((_DEGREES_OF_FREEDOM + white @ white) / chi_squared)
        turn = self.model.like + 2 * math.pi
        return (white, scale * noise[: self.size]), turn, turn > 0

    def _on_ellipse(self, ellipse: tuple[Array, Array], angle: Array) -> Array:
        return ellipse[0] * self.xp.cos(angle) + ellipse[1] * self.xp.sin(angle)

    def _density_on_ellipse(self, context: Any, angle: Array) -> Array:
        values, tuning, standard, ellipse = context
        white = self._on_ellipse(ellipse, angle)
        power = (self.size + _DEGREES_OF_FREEDOM) / 2
        log_student = -power * self.xp.log1p(white @ white / _DEGREES_OF_FREEDOM)
        return self._density(values, tuning, white, standard) - log_student

    # Warm-up

    def _learn_from(self, values: Values, tuning: Tuning, step: Array) -> Tuning:
        xp, model, clock = self.xp, self.model, Clock(step, self.num_warmup)
        fits = {
            name: self._fit_likelihood(values, name, fit, learning_rate(model, clock))
            for name, fit in self._fit_remainder(values, tuning, clock).items()
        }
        rate = learning_rate(model, clock, memory=10 * self.size)
        point = self.parameters.flatten(values)
        error = point - tuning.mean
        covariance = blend(model, tuning.covariance, error[:, None] * error, rate)
        ridge = 1 + self.model.identity(self.size) * math.sqrt(xp.finfo(error.dtype).eps)
        root = xp.linalg.cholesky(covariance * ridge)
        # What was learned for a unit of the old whitened parameters, in units of the new ones.
        carry = (tuning.inverse_root @ root).mT
        fits = {
            name: fit._replace(
                shift=blend(model, fit.shift, carry @ fit.shift, 1.0),
                stretch=blend(model, fit.stretch, carry @ fit.stretch, 1.0),
            )
            for name, fit in fits.items()
        }
        mean = blend(model, tuning.mean, point, rate)
        return Tuning(mean, covariance, root, xp.linalg.inv(root), fits)

    def _fit_likelihood(self, values: Values, name: str, fit: Fit, rate: Array) -> Fit:
        """Match the slope of the conditional at one standard deviation on either side."""
        xp, model, effect = self.xp, self.model, self.effects[name]
        moments = fit.moments.add(model, effect.flatten(values), rate)
        centre, spread = moments.mean, xp.sqrt(moments.variance)
        density = partial(effect.log_density, values)
        left, right = (self.be.value_and_grad(density, centre + s * spread)[1] for s in (-1, 1))
        loc, prior_precision = self._prior(values, name)
        # Without a prior precision to add, the likelihood's must be positive by itself.
        least = xp.where(prior_precision > 0, 0.0, 0.1 / moments.variance)
        precision = xp.maximum((left - right) / (2 * spread) - prior_precision, least)
        pull = (left + right) / 2 + precision * centre + prior_precision * (centre - loc)
        return fit._replace(
            precision=blend(model, fit.precision, precision, rate),
            pull=blend(model, fit.pull, pull, rate),
            moments=moments,
        )

    def _fit_remainder(self, values: Values, tuning: Tuning, clock: Clock) -> dict[str, Fit]:
        """Nudge one parameter, and cancel the change in the force on each standardised effect."""
        xp = self.xp
        white, standard = self._standardise(values, tuning)
        axis = self.be.asarray(self.model.arange(self.size) == clock.step % self.size, white)
        nudge = xp.where(white @ axis > 0, -axis, axis)
        rate = xp.clip(8 * self.size * learning_rate(self.model, clock), max=1.0)
        fits = {}
        for name, z in standard.items():

            def force(white: Array, name: str = name, z: Array = z) -> Array:
                return self.be.value_and_grad(
                    lambda z: self._density(values, tuning, white, {**standard, name: z}), z
                )[1]

            change = force(white + nudge) - force(white)
            change = xp.clip(xp.where(xp.isfinite(change), change, 0.0), -2.0, 2.0)
            correction = rate * nudge[:, None] * (change / (1 + z**2))
            # Beside another site of effects, the slope in z is mostly that site's noise.
            slope = correction * z / 2 if len(standard) == 1 else 0.0
            fit = tuning.fits[name]
            fits[name] = fit._replace(
                shift=blend(self.model, fit.shift, fit.shift + correction, 1.0),
                stretch=blend(self.model, fit.stretch, fit.stretch + slope, 1.0),
            )
        return fits
