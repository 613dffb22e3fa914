"""The Gibbs update of continuous elements, by rejection from a hull of each one's conditional.

On a log-concave conditional an accepted proposal is an exact, independent draw (Gilks and Wild
1992). Concavity cannot be proved from a few points, so the Metropolis step of ARMS (Gilks, Best and
Tan 1995) follows; it accepts with certainty wherever the hull lies above the density. ARMS is slow
to leave places where its hull is too low, so elements that are not concave also take a slice step.
"""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.envelope import hull
from exactdraw.gibbs import tangents
from exactdraw.gibbs.coordinatewise import Coordinatewise
from exactdraw.gibbs.moments import Moments, blend, learning_rate
from exactdraw.gibbs.own_scale import OwnScale
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.gibbs.updates.slicing import random_width, slice_step
from exactdraw.model import summing
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind
from exactdraw.trees import tree_map

_MOST_PROPOSALS = 64
# Every element takes a slice step this often, in case warm-up missed a heavy tail or another mode.
_SLICE_PERIOD = 32
_FURTHEST_PROBE = 64.0
_NEGLIGIBLE = 20.0

Density = Callable[[Array], Array]


class Concavity(IntEnum):
    """The worst that warm-up has seen of an element's conditional."""

    ON_OWN_SCALE = 0
    ON_FREE_SCALE = 1
    NOT_CONCAVE = 2
    NO_HULL = 3


class Tuning(NamedTuple):
    """On the unconstrained scale: where the tangents go, and how far the draws range."""

    centre: Array
    scale: Array
    moments: Moments
    concavity: Array


class _Envelope(NamedTuple):
    """A hull for each element, which lies on the site's own scale where `is_own`."""

    hull: hull.Hull
    is_own: Array
    own_scale: OwnScale | None

    def propose(self, model: Model, pick: Array, place: Array) -> Array:
        point, _ = hull.propose(model.be, self.hull, pick, place)
        if self.own_scale is None:
            return point
        return model.be.xp.where(self.is_own, self.own_scale.free(point), point)

    def height(self, model: Model, free: Array) -> Array:
        """The hull as a log density on the unconstrained scale."""
        if self.own_scale is None:
            return hull.height(model.be, self.hull, free)
        xp = model.be.xp
        value, log_jacobian = self.own_scale.value(free)
        height = hull.height(model.be, self.hull, xp.where(self.is_own, value, free))
        return height + xp.where(self.is_own, log_jacobian, 0.0)


class _Rejection(NamedTuple):
    key: Key
    point: Array
    excess: Array
    """The log density minus the hull at `point`."""
    start_excess: Array
    waiting: Array
    proposals: Array


class Ars(Update):
    label = "ARS"
    statistics = ("accept_rate",)

    def __init__(self, model: Model, sites: Sequence[str], why: str = "") -> None:
        self._line = Coordinatewise(model, sites)
        super().__init__(model, sites, why + self._line.conditionals.describe())
        self._has_own_scale = all(model.sites[name].kind is Kind.BOUNDED for name in sites)

    def init(self, key: Key, values: Values, num_warmup: int) -> Tuning:
        # Not from the values, as a hull must not depend on the point that it replaces.
        zeros = self.model.zeros(self._line.coordinates.size)
        return Tuning(zeros, zeros + 1, Moments.around(zeros), zeros)

    def step(self, key: Key, values: Values, tuning: Tuning, clock: Clock) -> Step:
        key, enter_key = self.be.split(key)
        context, start = self._line.enter(enter_key, values)
        state = (key, start, tuning, self.model.like)
        update = partial(self._update_colour, context, clock)
        _, point, tuning, moved = self._line.each_colour(context, start, update, state)
        statistics = {"accept_rate": moved / len(point)}
        return Step(self._line.leave(context, start, point), tuning, statistics)

    def _update_colour(
        self, context: Values, clock: Clock, chosen: Array, state: tuple[Key, Array, Tuning, Array]
    ) -> tuple[Key, Array, Tuning, Array]:
        model, be, xp = self.model, self.be, self.xp
        key, start, tuning, moves = state
        key, draw_key, test_key, width_key, slice_key = be.split(key, 5)

        def density(point: Array) -> Array:
            return self._line.log_densities(context, xp.where(chosen, point, start))

        wanted = chosen & (tuning.concavity < Concavity.NO_HULL)
        placement = tangents.search(
            be, partial(self._tangents, density, chosen), *tuning[:2], wanted
        )
        envelope = self._envelope(context, placement, tuning)
        drawn = self._reject(draw_key, density, envelope, start, wanted & placement.good)

        # The Metropolis step. Which elements go on to a slice step depends on no current value.
        old, new = (xp.where(x > 0, x, 0.0) for x in (drawn.start_excess, drawn.excess))
        moved = ~xp.isnan(drawn.point) & (
            be.uniform(test_key, start.shape, start) < xp.exp(new - old)
        )
        point = xp.where(moved, drawn.point, start)
        is_sound = placement.good & (tangents.is_concave(be, placement.tangents) | envelope.is_own)
        is_suspect = (tuning.concavity >= Concavity.NOT_CONCAVE) | (
            clock.sweep % _SLICE_PERIOD == 0
        )
        width = random_width(model, width_key, tuning.moments.variance)
        point = slice_step(
            model, slice_key, density, point, width, chosen & (~is_sound | is_suspect)
        )

        def learned() -> Tuning:
            too_low = xp.maximum(old, new) > self._rounding(placement)
            too_low = too_low | self._too_low_afar(density, placement, envelope, clock)
            fresh = self._learn(tuning, placement, envelope, too_low, point, clock)
            return tree_map(partial(xp.where, chosen), fresh, tuning)

        moves = moves + xp.sum(model.array(moved))
        return key, point, clock.learn(model, learned, tuning), moves

    def _tangents(self, density: Density, chosen: Array, points: Array) -> tuple[Array, Array]:
        def of_chosen(points: Array) -> Array:
            values = self.model.map(density, points, self._line.conditionals.work)
            return self.xp.where(chosen, values, 0.0)

        return self.be.value_and_grad(of_chosen, points)

    def _envelope(
        self, context: Values, placement: tangents.Placement, tuning: Tuning
    ) -> _Envelope:
        """The hull on the site's own scale where the conditional is concave there."""
        xp = self.xp
        if not self._has_own_scale:
            return _Envelope(placement.hull, xp.zeros_like(placement.good), None)
        own_scale = OwnScale(self._line.coordinates, context)
        found = own_scale.tangents(placement.tangents)
        own, is_proper = tangents.enclose(self.be, found, own_scale.low, own_scale.high)
        is_own = is_proper & tangents.is_concave(self.be, found)
        is_own = is_own & (tuning.concavity == Concavity.ON_OWN_SCALE)
        fields = (xp.where(is_own, a, b) for a, b in zip(own, placement.hull, strict=True))
        return _Envelope(hull.Hull(*fields), is_own, own_scale)

    def _reject(
        self, key: Key, density: Density, envelope: _Envelope, start: Array, wanted: Array
    ) -> _Rejection:
        """A draw from the lesser of the density and the hull, or NaN if none was accepted.

        How long this goes on depends on no current value, so stopping early is valid.
        """
        model, be, xp = self.model, self.be, self.xp

        # The first pass measures the excess at the start, so that the density is traced once.
        def propose(last: _Rejection) -> _Rejection:
            key, here = be.split(last.key)
            pick, place, test = be.uniform(here, (3, len(start)), start)
            is_first = last.proposals < 0
            point = envelope.propose(model, pick, place)
            is_usable = last.waiting & xp.isfinite(point) & ~is_first
            point = xp.where(is_usable, point, start)
            excess = summing.valid(model, density(point)) - envelope.height(model, point)
            accepted = is_usable & (test < xp.exp(excess))
            return _Rejection(
                key,
                xp.where(accepted, point, last.point),
                xp.where(accepted, excess, last.excess),
                xp.where(is_first, excess, last.start_excess),
                last.waiting & ~accepted,
                last.proposals + 1,
            )

        blank = xp.full_like(start, math.nan)
        first = _Rejection(key, blank, blank, blank, wanted, model.like - 1)
        return be.while_loop(
            lambda last: xp.any(last.waiting) & (last.proposals < _MOST_PROPOSALS), propose, first
        )

    def _rounding(self, placement: tangents.Placement) -> Array:
        return 1e-3 + 16 * self.model.eps * self.xp.abs(placement.tangents.values[1])

    def _too_low_afar(
        self, density: Density, placement: tangents.Placement, envelope: _Envelope, clock: Clock
    ) -> Array:
        """Probe for a heavy tail or another mode, on each side in turn and at every distance."""
        sweep = self.model.array(clock.sweep)
        side = 1 - 2 * (sweep % 2)
        distance = 2 * _FURTHEST_PROBE ** ((sweep * math.sqrt(2)) % 1)
        point = placement.centre + placement.scale * side * distance
        height = density(point)
        matters = height > self.xp.max(placement.tangents.values, axis=0) - _NEGLIGIBLE
        return matters & (height - envelope.height(self.model, point) > self._rounding(placement))

    def _learn(
        self,
        tuning: Tuning,
        placement: tangents.Placement,
        envelope: _Envelope,
        too_low: Array,
        point: Array,
        clock: Clock,
    ) -> Tuning:
        model, xp = self.model, self.xp
        rate = learning_rate(model, clock)
        moments = tuning.moments.add(model, point, rate)
        centre, scale = tangents.fitted_normal(self.be, placement, limit=1.25)
        seen = model.array(too_low) + model.array(~envelope.is_own)
        concavity = xp.maximum(tuning.concavity, xp.where(placement.good, seen, Concavity.NO_HULL))
        # What was seen before the chain settled is forgotten.
        is_early = clock.sweep <= clock.num_warmup // 2
        return Tuning(
            xp.where(placement.good, blend(model, tuning.centre, centre, 2 * rate), moments.mean),
            xp.where(
                placement.good,
                blend(model, tuning.scale, scale, 2 * rate),
                xp.sqrt(moments.variance),
            ),
            moments,
            xp.where(
                is_early & (clock.sweep % 8 == 0) | (clock.sweep == clock.num_warmup // 2),
                0.0,
                concavity,
            ),
        )
