"""One chain's tuning of a `Block` during the pilot run."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import softmax

from exactdraw.backend import Key
from exactdraw.gibbs.tuning import metric, modes, pace, proposal, schedule, surrogate
from exactdraw.gibbs.tuning.evaluator import Evaluator
from exactdraw.gibbs.tuning.numpy_backend import NUMPY
from exactdraw.gibbs.tuning.pace import Pace
from exactdraw.gibbs.updates import trajectory
from exactdraw.gibbs.updates.block import Block, Tuning
from exactdraw.model.host import Values
from exactdraw.trees import tree_map

# The search for modes climbs from as many starts as this work allows, within limits.
_SEARCH_WORK = 2**24
_LEAST_STARTS = (3, 12)
_RIVALS = 6
_CLIMBS = 6
_WINDOW_MOVES = 60
# Rejections come where the target is least normal, and the chain sticks there, so they must be few.
_ACCEPTANCE = 0.87
_CAUTIOUS_ACCEPTANCE = 0.95
_EARLY_STEPS = 16
# A window of costly sweeps may end once it has this many of them, and this many steps.
_SHORTEST_WINDOW = 40
_WINDOW_STEPS = 4000
# A chain that trajectories alone must move is watched this long, as a slow drift hides at first.
_LONG_CHECK = 300
# A gradient costs about this many evaluations, and a component of the proposal this share of one.
_GRADIENT_COST = 3
_COMPONENT_COST = 0.05
_EXTRA_COMPONENTS = 3
# An importance sample with fewer effective draws predicts nothing.
_LEAST_EFFECTIVE = 100


_numpy_trajectory: Callable[..., Any] = trajectory.step


class Draw(NamedTuple):
    outcome: trajectory.Outcome
    free: list[np.ndarray]
    discrepancy: float


def rivals_among(starts: Sequence[Values]) -> list[Values]:
    """A few starts to compete. The most probable are the blandest, so these are spread over all."""
    places = np.unique(np.linspace(0, len(starts) - 1, _RIVALS).round().astype(int))
    return [starts[place] for place in places]


class Tuner:
    """Finds the bulk of a block, and fits its metric, its surrogates and its proposal.

    Args:
        block: the update to tune.
        evaluator: its compiled density.
        rng: the source of all randomness outside the compiled functions.
        known: the pace that suited an earlier chain, if there was one.
    """

    def __init__(
        self, block: Block, evaluator: Evaluator, rng: np.random.Generator, known: Pace | None
    ) -> None:
        self._block = block
        self._target = block.target
        self._evaluator = evaluator
        self._rng = rng
        self._colours = [surrogate.colours_of(block.model, group) for group in self._target.effects]
        self.modes: list[modes.Mode] = []
        self.window: list[Draw] = []
        self.correlation = 1.0
        """Between successive sweeps, for the slowest coordinate, in the last window."""
        self._step_size = 0.5
        self.pace = known or Pace()
        self._is_pace_known = known is not None
        self._at_this_pace: list[np.ndarray] = []
        self._most_steps = _EARLY_STEPS
        self._wanted_acceptance = _ACCEPTANCE
        self._adaptations = 0
        self._integrals: Any = ()

    def begin(self, key: Key, starts: Sequence[Values], climbs: bool) -> tuple[Key, Values]:
        """Fit the first metric at the first of `starts`, or at the best peak if it `climbs`."""
        target = self._target
        has_labels = any(each.has_labels for each in target.collapse.integrals)
        rivals = []
        for values in rivals_among(starts) if has_labels and climbs else starts[:1]:
            self._restart(key, values)
            key, values, height = self._climb(key, values) if climbs else (key, values, 0.0)
            rivals.append((height, values, self._integrals, self._surrogates))
        _, values, self._integrals, surrogates = max(rivals, key=lambda rival: rival[0])
        self._set_surrogates(surrogates)

        key, position = self._enter(key, values)
        if self._block.is_searched:
            least = int(np.clip(_SEARCH_WORK / target.work, *_LEAST_STARTS))
            self.modes = modes.search(self._density, self._positions(key, position, starts), least)
        if self.modes:
            masses = softmax([mode.log_mass for mode in self.modes])
            mode = self.modes[self._rng.choice(len(self.modes), p=masses)]
        else:
            mode = modes.shape(self._density, position, target.dense, polish=target.has_mode)
        self._metric = metric.from_widths(mode.widths, mode.mixing, metric.basis_of(target))
        key, values, _ = self._leave(key, mode.centre, 0)
        return key, values

    def step(self, key: Key, values: Values, sweep: int) -> tuple[Key, Values]:
        """One sweep's trajectories, which adapt the step size."""
        key, position = self._enter(key, values)
        point: Any = trajectory.unevaluated(NUMPY, cast(Any, position))
        for _ in range(self.pace.trajectories):
            outcome = _numpy_trajectory(NUMPY, self._rng, self._density, self._settings, point)
            point = outcome.point
            self._adapt(outcome)
        key, values, (discrepancy, free) = self._leave(key, point.position, sweep)
        self.window.append(Draw(outcome, free, discrepancy))
        return key, values

    def refit(self, with_surrogates: bool) -> None:
        """Learn from the window of draws, and start a new one."""
        positions = self._stack("point.position")
        self._metric = metric.refit(self._metric, positions, self._stack("point.gradient"))
        if with_surrogates and self._target.effects:
            self._refit_surrogates(positions)
        self._adaptations = min(self._adaptations, len(self.window) // 4)
        self.window = []

    def settle(self) -> bool:
        """Lengthen or repeat the trajectories if that may help, and say whether tuning is over."""
        most_steps = self._block.most_steps
        was_held_back = self._most_steps < min(self.pace.length / self._step_size, most_steps)
        self._most_steps = most_steps
        positions = np.concatenate([*self._at_this_pace, self._stack("point.position")])
        self._at_this_pace = []
        spans = self._target.site_spans.values()
        centres = pace.slowest(positions, spans)
        spreads = pace.slowest(np.abs(positions - np.median(positions, axis=0)), spans)
        # A short window understates the correlation of a chain that only creeps.
        reach = min(self._step_size * most_steps, trajectory.QUARTER_TURN)
        self.correlation = max(centres, spreads, math.cos(reach) ** self.pace.trajectories)
        if self._stack("diverging").any() and self._wanted_acceptance < _CAUTIOUS_ACCEPTANCE:
            self._wanted_acceptance = _CAUTIOUS_ACCEPTANCE
            return False
        if self.is_walled_in:
            return True
        if self.correlation < pace.ENOUGH:
            self._at_this_pace = [positions]
            is_clear = self.correlation < pace.CLEARLY_ENOUGH or len(positions) >= _LONG_CHECK
            return is_clear or self._block.proposes or self._is_pace_known
        if was_held_back:
            return False
        if self.pace.trajectories * self.pace.length > self._step_size * most_steps / 2:
            return True  # More of the same would cost too much. Another kind of update must help.
        self.pace = self.pace.raised(centres)
        return False

    @property
    def has_seen_enough(self) -> bool:
        steps = self.pace.trajectories * sum(float(draw.outcome.steps) for draw in self.window)
        return len(self.window) >= _SHORTEST_WINDOW and steps > _WINDOW_STEPS

    @property
    def may_miss_modes(self) -> bool:
        return len(self.modes) == modes.MOST_MODES

    @property
    def is_walled_in(self) -> bool:
        return self.wall_share > 0.5

    @property
    def wall_share(self) -> float:
        return float(self._stack("hit_wall").mean())

    @property
    def discrepancies(self) -> list[float]:
        return [draw.discrepancy for draw in self.window]

    def finish(self, components: int | None) -> Tuning:
        """The frozen tuning. Its proposal has this many `components`, or as many as are best."""
        block = self._block
        overhead = block.model.host.call_cost / self._target.work
        steps = self._stack("steps").mean() + 1
        costs = schedule.Costs(
            2 * (1 + overhead),
            block.tries + 1 + overhead,
            steps * _GRADIENT_COST * (1 + overhead / 2),
        )
        plan = schedule.trajectories_alone(costs, self.pace.trajectories, self.correlation)
        fitted = None
        if block.proposes and components != 0:
            fitted, plan = self._with_proposals(components, costs, plan)
        if self._target.collapse.is_whole:  # Otherwise that time holds only within the windows.
            self.correlation = (plan.time - 1) / (plan.time + 1)
        frozen = (
            fitted,
            plan.batches,
            self._settings,
            plan.trajectories,
            plan.period,
            plan.reports_divergences,
        )
        return Tuning(self._integrals, self._host_surrogates, *self._to_host(frozen))

    # The block's density

    @property
    def _settings(self) -> Any:
        return trajectory.Settings(
            self._metric, self._step_size, self.pace.length, self._most_steps
        )

    def _enter(self, key: Key, values: Values) -> tuple[Key, np.ndarray]:
        key, self._context, position = self._evaluator.enter(
            key, values, self._integrals, self._host_surrogates
        )
        return key, position

    def _leave(self, key: Key, position: np.ndarray, sweep: int) -> tuple[Key, Values, Any]:
        key, values, self._integrals, *seen = self._evaluator.leave(
            key, self._context, self._integrals, self._host_surrogates, position, sweep
        )
        return key, values, seen

    def _density(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        return self._evaluator.value_and_grad(self._context, self._host_surrogates, position)

    def _set_surrogates(self, surrogates: Sequence[Any]) -> None:
        self._surrogates = tuple(surrogates)
        self._host_surrogates = self._to_host(self._surrogates)

    def _to_host(self, tree: Any) -> Any:
        model = self._block.model
        return tree_map(lambda x: model.host.argument(np.asarray(x, float), model.like), tree)

    # Learning

    def _restart(self, key: Key, values: Values) -> None:
        """Forget all, and standardise the effects by their priors alone."""
        target = self._target
        self._integrals = self._evaluator.init(values)
        free = self._evaluator.free_effects(key, values)
        zeros = [np.zeros(len(target.leading(k))) for k in range(len(free))]
        self._set_surrogates(list(map(surrogate.uninformed, target.effects, free, zeros)))

    def _climb(self, key: Key, values: Values) -> tuple[Key, Values, float]:
        """Climb in rounds, as the integrals are accurate only near the values they last saw."""
        target = self._target
        is_whole = target.collapse.is_whole
        # Counts that start far from what their parameters expect would drag those after them.
        for _ in range(0 if is_whole else _WINDOW_MOVES):
            key, values = self._move_to(*self._enter(key, values))
        for _ in range(_CLIMBS if is_whole else _WINDOW_MOVES):
            key, position = self._enter(key, values)
            before = self._density(position)[0]
            if len(target.centred):
                position, height = modes.settle(self._rng, self._density, position, target.centred)
            else:
                position, height = modes.climb(self._density, position)
            key, values = self._move_to(key, position)
            if not height > before + (10 + target.size if is_whole else 1):
                break
        return key, values, height

    def _move_to(self, key: Key, position: np.ndarray) -> tuple[Key, Values]:
        """Redraw what is integrated out, and centre any windows on the new draws."""
        key, values, _ = self._leave(key, position, 0)
        if not self._target.collapse.is_whole:
            self._integrals = self._evaluator.init(values)
        return key, values

    def _positions(
        self, key: Key, first: np.ndarray, starts: Sequence[Values]
    ) -> Iterator[np.ndarray]:
        yield first
        for k in self._rng.permutation(len(starts)):
            yield self._evaluator.enter(key, starts[k], self._integrals, self._host_surrogates)[2]

    def _adapt(self, outcome: trajectory.Outcome) -> None:
        self._adaptations += 1
        if outcome.hit_wall:
            return
        change = (
            (float(outcome.acceptance) - self._wanted_acceptance)
            * 1.5
            / math.sqrt(self._adaptations)
        )
        self._step_size = min(self._step_size * math.exp(change), trajectory.LONGEST_STEP)

    def _stack(self, field: str) -> np.ndarray:
        """One field of the outcomes in the window, such as "point.position"."""
        return np.array([attrgetter(field)(draw.outcome) for draw in self.window])

    def _refit_surrogates(self, positions: np.ndarray) -> None:
        target = self._target
        reference = positions.mean(axis=0)
        reference[target.plain.size :] = 0
        widths = np.minimum(self._metric.scale, 1 / self._stack("point.gradient").std(axis=0))
        widths[target.plain.size :] = 1
        surrogates = list(self._surrogates)
        for k, group in enumerate(target.effects):
            draws = np.array([draw.free[k] for draw in self.window])
            places = target.leading(k)

            def slope_at(
                free: np.ndarray, leading: np.ndarray, k: int = k, places: np.ndarray = places
            ) -> np.ndarray:
                position = reference.copy()
                position[places] = leading
                return self._evaluator.likelihood_slope(
                    k, self._context, self._host_surrogates, position, free
                )

            centre = draws.mean(axis=0)
            spread = np.maximum(
                draws.std(axis=0), 100 * self._block.model.eps * np.abs(centre) + 1e-30
            )
            fitted = surrogate.fit(
                self._rng,
                group,
                self._colours[k],
                slope_at,
                (centre, reference[places]),
                (spread, widths[places]),
            )
            surrogates[k] = fitted or surrogates[k]
            self._set_surrogates(surrogates)

        # The effects are now in new coordinates, in which they should be standard.
        scale, mixing, basis = self._metric
        kept = np.count_nonzero(target.dense < target.plain.size)
        scale = np.concatenate(
            [scale[: target.plain.size], np.ones(target.size - target.plain.size)]
        )
        plain = metric.root((mixing @ mixing)[:kept, :kept])
        self._metric = metric.from_widths(scale, plain, basis)

    def _with_proposals(
        self, components: int | None, costs: schedule.Costs, alone: schedule.Schedule
    ) -> tuple[Any, schedule.Schedule]:
        """The best proposal and schedule, which may be no proposal and trajectories `alone`."""
        root = self._metric.scale[:, None] * self._metric.mixing
        guess = proposal.first_guess(self._stack("point.position"), root @ root.T, self.modes)
        unused = None if components is None else proposal.padded(guess, components)
        if (
            self._block.reads
        ):  # The density moves with the other sites, and a fixed proposal cannot.
            return unused, alone
        log_densities = partial(self._evaluator.log_densities, self._context, self._host_surrogates)
        fitted, sample = proposal.explore(self._rng, log_densities, guess)
        is_multimodal = len(self.modes) > 1
        if sample.effective_size < _LEAST_EFFECTIVE and not is_multimodal:
            return unused, alone
        options = [] if is_multimodal else [(unused, alone)]
        escape = 0.0 if is_multimodal else (1 - self.correlation) / self.pace.trajectories
        least = len(fitted.centres)
        richer = least + _EXTRA_COMPONENTS * (3 if is_multimodal else 1)
        for count in [components] if components else [least, richer]:
            mixtures = [proposal.enriched(fitted, sample, count)]
            if count > least:
                fewer = proposal.enriched(fitted, sample, count - 1)
                mixtures.append(proposal.defended(fewer, sample))
            own_costs = costs._replace(batch=costs.batch * (1 + _COMPONENT_COST * count))
            for mixture in mixtures:
                best = schedule.with_proposals(
                    self._rng, mixture, sample, self._block.tries, own_costs, escape
                )
                options.append((mixture, best))
        return min(options, key=lambda option: option[1].rank)
