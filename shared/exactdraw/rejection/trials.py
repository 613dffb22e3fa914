"""Proposals, and the ratio of target to proposal at the points that they draw."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

from exactdraw.backend import Array, Backend, Key
from exactdraw.loops import draw_in_chunks, in_chunks
from exactdraw.rejection.noise import BATCH
from exactdraw.rejection.rounds import compiled

Target: TypeAlias = Callable[[Array], Array]
"""A staged log density, which maps (n, d) points to (n,) numbers."""


class Proposal(Protocol):
    """A proposal as the core sees it."""

    def draw(self, be: Backend, key: Key, size: int) -> tuple[Array, Array]:
        """(size, d) points, and whether each comes from a heavy-tailed component."""

    def log_prob(self, be: Backend, points: Array) -> Array:
        """The log density at each row of `points`, which may lie anywhere."""


class Mixture(Proposal, Protocol):
    """A proposal with Cauchy components, for which a bound can be learned."""

    def widths(self, be: Backend) -> Array:
        """The rough spread along each coordinate."""

    def centre(self) -> Array:
        """A point in the midst of it."""


class Trials(NamedTuple):
    """(n, d) proposed points with their log densities."""

    points: Array
    log_target: Array
    log_proposal: Array
    undefined: Array
    """Marks a NaN that is the user's error."""

    def log_ratio(self, be: Backend) -> Array:
        """The log importance weight of each point."""
        return log_ratio(be, self.log_target, self.log_proposal)


def log_ratio(be: Backend, log_target: Array, log_proposal: Array) -> Array:
    """Their difference, or -inf where the target is zero or either of them has overflowed."""
    xp = be.xp
    usable = (log_target > -xp.inf) & xp.isfinite(log_proposal)
    return xp.where(usable, log_target - log_proposal, -xp.inf)


def nan_as_zero_density(be: Backend, log_density: Array) -> Array:
    """`log_density` with -inf in place of NaN."""
    return be.xp.where(be.xp.isnan(log_density), -be.xp.inf, log_density)


def stage_target(be: Backend, log_density: Callable[[Array], Array], point: Array) -> Target:
    """A user's `log_density`, which must map one point like `point` to a number, as a `Target`."""

    def checked(x: Array) -> Array:
        value = be.asarray(log_density(x), like=be.as_float(x))
        if value.shape != ():
            raise ValueError(
                f"log_density must return one number for a point of shape {tuple(x.shape)}, but "
                f"returned shape {tuple(value.shape)}. Sum its terms."
            )
        return value

    return be.stage_rows(checked, point, broadcasts=False)


@compiled
def log_target(be: Backend, target: Target, points: Array) -> Array:
    """The target at each row, as a constant."""
    return be.stop_gradient(target(points))


@compiled
def log_target_and_gradient(be: Backend, target: Target, points: Array) -> tuple[Array, Array]:
    """The target at each row, and its gradient there."""
    return be.value_and_grad(target, points)


@compiled
def log_proposal(be: Backend, proposal: Proposal, points: Array) -> Array:
    """The proposal's log density at each row, as a constant."""
    return be.stop_gradient(proposal.log_prob(be, points))


def propose(be: Backend, key: Key, target: Target, proposal: Proposal) -> Trials:
    """Draw a batch of points and evaluate both densities there."""
    points, heavy = proposal.draw(be, key, BATCH)
    return try_points(be, target, proposal, points, heavy)


def try_points(
    be: Backend, target: Target, proposal: Proposal, points: Array, heavy: Array
) -> Trials:
    """Evaluate both densities at `points`, of which some come from a `heavy` tail."""
    densities = log_target(be, target, points), log_proposal(be, proposal, points)
    return _mark_undefined(be, points, heavy, *densities)


@compiled
def _mark_undefined(
    be: Backend, points: Array, heavy: Array, log_target: Array, log_proposal: Array
) -> Trials:
    # Heavy tails reach where the user never meant to go, and where formulas overflow.
    undefined = ~heavy & (be.xp.isnan(log_target) | be.xp.isnan(log_proposal))
    return Trials(points, nan_as_zero_density(be, log_target), log_proposal, undefined)


@compiled
def sample(be: Backend, mixture: Mixture, key: Key, *, size: int) -> Array:
    """(size, d) draws from `mixture`."""

    def draw(key: Key, slots: Array) -> Array:
        return mixture.draw(be, key, len(slots))[0]

    slots = be.xp.broadcast_to(mixture.centre()[0], (max(size, 1),))
    return draw_in_chunks(be, key, draw, [slots], BATCH)[:size]


@compiled
def log_prob(be: Backend, mixture: Mixture, value: Array) -> Array:
    """The log density of `mixture` at points of shape (..., d)."""
    centre = mixture.centre()
    if value.shape[-1:] != centre.shape:
        raise ValueError(
            f"value must end in the event shape {tuple(centre.shape)}, but has shape "
            f"{tuple(value.shape)}."
        )
    value = be.asarray(value, centre)
    if 0 in value.shape:
        return value[..., 0]
    points = value.reshape((-1, *centre.shape))
    log_probs = in_chunks(be, lambda rows: mixture.log_prob(be, rows), [points], BATCH)
    return log_probs.reshape(value.shape[:-1])
