"""The Gibbs update of a continuous site, by rejection from a hull of each lane's conditional.

On a log-concave conditional an accepted proposal is an exact, independent draw. Concavity cannot
be proved from a few points, so the Metropolis step of ARMS (Gilks, Best and Tan 1995) follows; it
accepts with certainty wherever the hull lies above the density. ARMS is slow to leave places
where its hull is too low, so lanes that are not concave also take a slice step.
"""

from functools import partial
from typing import Any, NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.envelope import hull
from exactdraw.envelope.target import NEGLIGIBLE
from exactdraw.gibbs.conditional import Conditional, Given
from exactdraw.gibbs.lanes import valid
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves import tangents
from exactdraw.gibbs.moves.adaptation import Moments, blend, learning_rate
from exactdraw.gibbs.moves.slicing import LaneSlicer, random_width
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task

_MAX_PROPOSALS = 64
# Every lane takes a slice step this often, in case warm-up missed a heavy tail or another mode.
_SLICE_PERIOD = 32
_FURTHEST_PROBE = 64.0

# What warm-up has seen of a lane, from best to worst: its conditional is concave on the site's own
# scale, or on the unconstrained scale, or on neither, or no hull fits it at all.
_CONCAVE, _CONCAVE_WHEN_FREE, _ROUGH, _NO_HULL = 0.0, 1.0, 2.0, 3.0


class Tuning(NamedTuple):
    """On the unconstrained scale: where tangents go, and how far the draws range."""

    centre: Array
    scale: Array
    mean: Array
    variance: Array
    grade: Array


class _Proposal(NamedTuple):
    hull: hull.Hull
    plain: Array
    """The lanes whose hull is on the site's own scale, or None."""


class _Draw(NamedTuple):
    key: Key
    point: Array
    excess: Array
    """The log density minus the hull at `point`."""
    waiting: Array
    proposals: Array
    unfinished: Array


class _Outcome(NamedTuple):
    values: Values
    moved: Array
    too_low: Array
    to_slice: Array
    any_to_slice: Array


class Ars(Move):
    """`task.options` is the share of lanes that may sit out a sweep; 0 gives exact draws."""

    label = "ARS"
    statistics = ("accept_rate",)

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self.conditional = Conditional(model, task.sites)
        self.lanes = self.conditional.lanes
        self._search = tangents.Search(model, self.conditional.log_density, self.lanes.work)
        self._slicer = LaneSlicer(model, self.conditional)
        compile = model.host.compile
        self._select, self._begin = compile(self._select_lanes), compile(self._choose_hull)
        self._propose, self._finish = compile(self._try_proposal), compile(self._correct)
        self._learn = compile(self._learn_from)

    def init(self, key: Key, values: Values) -> Tuning:
        standard = Moments.standard(self.model, *self.lanes.shape)
        return Tuning(*standard, *standard, standard.mean)

    def step(
        self, key: Key, values: Values, tuning: Tuning, clock: Clock
    ) -> tuple[Values, Tuning, Statistics]:
        state = (key, values, tuning, self.model.like)
        _, values, tuning, moved = self.lanes.each_colour(partial(self._update, clock), state)
        return values, tuning, {"accept_rate": moved / self.lanes.units}

    def _update(self, clock: Clock, colour: Any, state: Any) -> Any:
        be, (key, values, tuning, total) = self.be, state
        key, draw_key, width_key, slice_key = be.split(key, 4)
        given = Given(values, colour)
        own, live, wanted = self._select(tuning, colour)
        placement = self._search(given, own.centre, own.scale, wanted)
        proposal, draw = self._begin(draw_key, given, placement, own.grade, wanted)
        draw = be.while_loop(lambda d: d.unfinished, partial(self._propose, given, proposal), draw)
        outcome = self._finish(given, placement, proposal, draw, own.grade, live, clock.step)

        def slice_step() -> Values:
            width = random_width(self.model, width_key, own.variance)
            return self._slicer.step(
                slice_key, Given(outcome.values, colour), width, outcome.to_slice
            )

        def learn() -> Tuning:
            seen = placement, proposal, outcome.too_low
            return self._learn(Given(values, colour), tuning, *seen, clock.step)

        values = be.cond(outcome.any_to_slice, slice_step, lambda: outcome.values)
        return key, values, be.cond(clock.warming, learn, lambda: tuning), total + outcome.moved

    def _select_lanes(self, tuning: Tuning, colour: Any) -> tuple[Tuning, Array, Array]:
        own, live = Tuning(*(self.lanes.take(x, colour) for x in tuning)), self.lanes.live(colour)
        return own, live, live & (own.grade < _NO_HULL)

    def _choose_hull(
        self, key: Key, given: Given, placement: tangents.Placement, grade: Array, wanted: Array
    ) -> tuple[_Proposal, _Draw]:
        xp, proposal = self.xp, _Proposal(placement.hull, None)
        if self.conditional.bounded and self.task.options == 0:
            own, concave = self._plain_hull(given, placement.tangents.points)
            plain = concave & (grade == _CONCAVE)
            fields = (xp.where(plain, a, b) for a, b in zip(own, placement.hull, strict=True))
            proposal = _Proposal(hull.Hull(*fields), plain)
        waiting, blank = wanted & placement.good, xp.full_like(grade, xp.nan)
        return proposal, _Draw(key, blank, blank, waiting, self.model.like, xp.any(waiting))

    def _plain_hull(self, given: Given, free_points: Array) -> tuple[hull.Hull, Array]:
        """The hull through the same points on the site's own scale, and where it will do."""
        xp, model, conditional = self.xp, self.model, self.conditional
        points = model.map(lambda point: conditional.value(given, point)[0], free_points, 1)
        points = xp.where(points[0] > points[-1], xp.flip(points, axis=0), points)
        density = partial(conditional.log_density, given, plain=model.like == 0)
        found = tangents.evaluate(model, density, points, self.lanes.work)
        built, proper = tangents.enclose(model, found, *conditional.bounds(given))
        return built, proper & tangents.is_concave(xp, found)

    def _try_proposal(self, given: Given, proposal: _Proposal, draw: _Draw) -> _Draw:
        """How long this goes on depends on no current value, so stopping early is valid."""
        be, xp = self.be, self.xp
        key, here = be.split(draw.key)
        pick, place, test = be.uniform(here, (3, self.lanes.count), draw.point)
        point, height = hull.propose(be, proposal.hull, pick, place)
        excess = valid(xp, self.conditional.log_density(given, point, proposal.plain)) - height
        accepted = draw.waiting & (test < xp.exp(excess))
        waiting, proposals = draw.waiting & ~accepted, draw.proposals + 1
        too_many = xp.sum(waiting) > int(self.task.options * self.lanes.count)
        return _Draw(
            key,
            xp.where(accepted, point, draw.point),
            xp.where(accepted, excess, draw.excess),
            waiting,
            proposals,
            too_many & (proposals < _MAX_PROPOSALS),
        )

    def _correct(
        self,
        given: Given,
        placement: tangents.Placement,
        proposal: _Proposal,
        draw: _Draw,
        grade: Array,
        live: Array,
        step: Array,
    ) -> _Outcome:
        """The Metropolis step. Which lanes go on to a slice step depends on no current value."""
        be, xp, plain = self.be, self.xp, proposal.plain
        now = self.conditional.current(given, plain)
        density = self.conditional.log_density(given, now, plain)
        excesses = density - hull.height(be, proposal.hull, now), draw.excess
        old, new = (xp.where(x > 0, x, 0.0) for x in excesses)
        moved = ~xp.isnan(draw.point) & (be.uniform(draw.key, now.shape, now) < xp.exp(new - old))
        concave = tangents.is_concave(xp, placement.tangents)
        sound = placement.good & (concave if plain is None else concave | plain)
        to_slice = live & (~sound | (grade >= _ROUGH) | (step % _SLICE_PERIOD == 0))
        return _Outcome(
            self.conditional.moved(given, draw.point, moved, plain),
            xp.sum(xp.astype(moved, now.dtype)),
            xp.maximum(old, new) > self._rounding(density),
            to_slice,
            xp.any(to_slice),
        )

    def _rounding(self, density: Array) -> Array:
        return 1e-3 + 16 * float(self.xp.finfo(density.dtype).eps) * self.xp.abs(density)

    def _too_low_afar(
        self, given: Given, placement: tangents.Placement, proposal: _Proposal, step: Array
    ) -> Array:
        """Probe for a heavy tail or another mode, on each side in turn and at every distance."""
        be, xp = self.be, self.xp
        step = be.asarray(step, self.model.like)
        distance = (1 - 2 * (step % 2)) * 2 * _FURTHEST_PROBE ** ((step * 0.381966) % 1)
        point = placement.centre + placement.scale * distance
        if proposal.plain is not None:
            point = xp.where(proposal.plain, self.conditional.value(given, point)[0], point)
        density = self.conditional.log_density(given, point, proposal.plain)
        matters = density > xp.max(proposal.hull.peak, axis=0) - NEGLIGIBLE
        return matters & (density - hull.height(be, proposal.hull, point) > self._rounding(density))

    def _learn_from(
        self,
        given: Given,
        tuning: Tuning,
        placement: tangents.Placement,
        proposal: _Proposal,
        too_low: Array,
        step: Array,
    ) -> Tuning:
        model, xp, clock, good = self.model, self.xp, Clock(step, self.num_warmup), placement.good
        own, rate = self._select_lanes(tuning, given.colour)[0], learning_rate(model, clock)
        centre, scale = tangents.newton(xp, placement, limit=1.25)
        moments = Moments(own.mean, own.variance).add(model, self.conditional.current(given), rate)
        too_low = too_low | self._too_low_afar(given, placement, proposal, step)
        seen = xp.astype(too_low, scale.dtype) + _CONCAVE_WHEN_FREE
        if proposal.plain is not None:
            seen = xp.where(proposal.plain, seen - _CONCAVE_WHEN_FREE, seen)
        grade = xp.maximum(own.grade, xp.where(good, seen, _NO_HULL))
        learned = Tuning(
            xp.where(good, blend(model, own.centre, centre, 2 * rate), moments.mean),
            xp.where(good, blend(model, own.scale, scale, 2 * rate), xp.sqrt(moments.variance)),
            *moments,
            # What was seen before the chain settled is forgotten.
            xp.where(clock.halfway, _CONCAVE, grade),
        )
        put = self.lanes.put
        return Tuning(*(put(a, given.colour, b) for a, b in zip(tuning, learned, strict=True)))
