"""Proposals, and the ratio of target to proposal at the points that they draw."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.loops import compiled
from exactdraw.rejection.noise import BATCH

ROWS_AT_ONCE = 2048
"""A user's density gets no more points at once than this, as it may be a sum over much data."""

Target: TypeAlias = Callable[[Array], Array]
"""A staged log density, which maps each row to a number."""


class Law(Protocol):
    """A proposal as the core sees it."""

    def draw(self, backend: Backend, key: Key, size: int) -> tuple[Array, Array]:
        """`size` points, and whether each comes from a heavy-tailed part."""

    def log_prob(self, backend: Backend, points: Array) -> Array:
        """The log density at each row, which may lie anywhere."""


class HeavyLaw(Law, Protocol):
    """A proposal with Cauchy tails, for which a bound can be learned."""

    def widths(self, backend: Backend) -> Array:
        """The rough spread along each coordinate."""

    def point(self) -> Array:
        """A point in the midst of it."""


class Trials(NamedTuple):
    """Proposed points with their log densities. `undefined` marks a NaN that is an error."""

    points: Array
    log_target: Array
    log_proposal: Array
    undefined: Array

    def log_ratio(self, backend: Backend) -> Array:
        return log_ratio(backend, self.log_target, self.log_proposal)


def log_ratio(backend: Backend, log_target: Array, log_proposal: Array) -> Array:
    """Their difference, or -inf where the target is zero or either of them has overflowed."""
    xp = backend.xp
    usable = (log_target > -xp.inf) & xp.isfinite(log_proposal)
    return xp.where(usable, log_target - log_proposal, -xp.inf)


def stage_target(backend: Backend, log_density: Callable[[Array], Array], point: Array) -> Target:
    """Check that `log_density` maps a point to a number, and stage it."""

    def checked(x: Array) -> Array:
        value = backend.asarray(log_density(x), like=backend.as_float(x))
        if value.shape != ():
            raise ValueError(
                f"log_density must return one number for a point of shape {tuple(x.shape)}, but "
                f"returned shape {tuple(value.shape)}. Sum its terms."
            )
        return value

    return backend.stage_rows(checked, point, broadcasts=False)


@compiled
def evaluate(backend: Backend, target: Target, points: Array) -> Array:
    """The target at each row."""
    return backend.stop_gradient(target(points))


@compiled
def evaluate_with_slopes(backend: Backend, target: Target, points: Array) -> tuple[Array, Array]:
    """The target at each row, and its gradient there."""
    return backend.value_and_grad(target, points)


def nan_as_zero_density(backend: Backend, log_density: Array) -> Array:
    return backend.xp.where(backend.xp.isnan(log_density), -backend.xp.inf, log_density)


def propose(backend: Backend, key: Key, target: Target, law: Law) -> Trials:
    """Draw a batch of points and evaluate both densities there."""
    points, heavy = law.draw(backend, key, BATCH)
    return try_points(backend, target, law, points, heavy)


def try_points(backend: Backend, target: Target, law: Law, points: Array, heavy: Array) -> Trials:
    """Evaluate both densities at points, of which some come from a `heavy` tail."""
    log_target, log_proposal = evaluate(backend, target, points), density(backend, law, points)
    return _screen(backend, points, heavy, log_target, log_proposal)


@compiled
def density(backend: Backend, law: Law, points: Array) -> Array:
    """The proposal's log density at each row."""
    return backend.stop_gradient(law.log_prob(backend, points))


@compiled
def sample(backend: Backend, law: HeavyLaw, key: Key, *, size: int) -> Array:
    """`size` draws from the proposal."""
    pieces, each = _in_pieces(size)

    def draw(key: Key, _: None) -> tuple[Key, Array]:
        key, here = backend.split(key)
        return key, law.draw(backend, here, each)[0]

    points = backend.scan(draw, key, length=pieces)[1]
    return backend.xp.reshape(points, (pieces * each, *law.point().shape))[:size]


@compiled
def log_prob(backend: Backend, law: HeavyLaw, value: Array) -> Array:
    """The proposal's log density at points with any batch shape."""
    xp, point = backend.xp, law.point()
    if value.shape[-1:] != point.shape:
        raise ValueError(
            f"value must end in the event shape {tuple(point.shape)}, but has shape "
            f"{tuple(value.shape)}."
        )
    points = xp.reshape(backend.asarray(value, point), (-1, *point.shape))
    size = points.shape[0]
    pieces, each = _in_pieces(size)
    padded = xp.concat([points, xp.broadcast_to(point, (pieces * each - size, *point.shape))])
    padded = xp.reshape(padded, (pieces, each, *point.shape))
    found = backend.scan(lambda _, rows: (None, law.log_prob(backend, rows)), None, padded)[1]
    return xp.reshape(xp.reshape(found, (pieces * each,))[:size], value.shape[:-1])


def _in_pieces(size: int) -> tuple[int, int]:
    """How many pieces of how many points keep a flow's hidden layers in the cache."""
    size = max(size, 1)
    pieces = -(-size // BATCH)
    return pieces, -(-size // pieces)


@compiled
def _screen(
    backend: Backend, points: Array, heavy: Array, log_target: Array, log_proposal: Array
) -> Trials:
    # Heavy tails reach where the user never meant to go, and where formulas overflow.
    xp = backend.xp
    undefined = ~heavy & (xp.isnan(log_target) | xp.isnan(log_proposal))
    return Trials(points, nan_as_zero_density(backend, log_target), log_proposal, undefined)
