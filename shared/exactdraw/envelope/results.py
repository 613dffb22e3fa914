"""What `ars` returns, and the check of an envelope that is passed back to it."""

import math
from typing import Any, ClassVar, NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.envelope import ars
from exactdraw.envelope import tangents as sets
from exactdraw.envelope.faults import Fault, flag, or_nan
from exactdraw.envelope.tangents import TangentSet
from exactdraw.envelope.target import Target, evaluate


class Envelope:
    """Bounds on a concave log density: its tangents from above and its chords from below."""

    backend: ClassVar[Backend]

    def __init__(self, target: Target, tangents: TangentSet) -> None:
        self._target, self._tangents = target, tangents

    @property
    def points(self) -> Array:
        """The tangent points, ascending. Under `jit` or `vmap`, NaN pads them to a fixed number."""
        be, x, count = self.backend, self._tangents.points.parts[..., 0, :], self._tangents.count
        if be.is_concrete(count) and count.ndim == 0:
            return x[: int(count)]
        return be.xp.where(be.xp.arange(x.shape[-1]) < count[..., None], x, math.nan)

    def upper(self, x: Any) -> Array:
        """The hull at `x`: the lowest tangent, or -inf where the support is known to have ended."""
        return self._bounds(x)[1]

    def squeeze(self, x: Any) -> Array:
        """The chord through the points on either side of `x`, or -inf beyond the outer points."""
        return self._bounds(x)[0]

    def log_density(self, x: Any) -> Array:
        """The target at `x`, or -inf outside its support."""
        be, target, centre = self.backend, self._target, self._tangents.centre.x
        x = be.asarray(x, centre)
        inside = (x > target.low) & (x < target.high)
        return be.xp.where(inside, evaluate(be, target, be.xp.where(inside, x, centre)), -math.inf)

    def _bounds(self, x: Any) -> list[Array]:
        be = self.backend
        x = be.asarray(x, self._tangents.span)

        def bounds(tangents: TangentSet) -> list[Array]:
            both = sets.sandwich(be, tangents, be.xp.reshape(x, (-1,)))
            return [be.xp.reshape(or_nan(be, part, tangents.fault), x.shape) for part in both]

        for _ in range(self._tangents.count.ndim):
            bounds = be.vmap(bounds)
        return bounds(self._tangents)


class Draws(NamedTuple):
    """The result of `ars`."""

    samples: Array
    num_evals: Array
    """The points at which this call evaluated the log density, set-up included."""
    num_proposals: Array
    """The draws, and the proposals that were rejected on the way to them."""
    envelope: Envelope


def resume(
    be: Backend, target: Target, envelope: Any, num_samples: int
) -> tuple[Target, TangentSet | None]:
    """The target and the tangents to go on from. A bound that was left out is the envelope's."""
    if envelope is None:
        return target, None
    if not isinstance(envelope, Envelope) or envelope.backend is not be:
        raise ValueError(f"envelope must come from an earlier call of ars, but got {envelope!r}.")
    xp, tangents, earlier = be.xp, envelope._tangents, envelope._target
    if tangents.count.ndim or tangents.span.dtype != target.low.dtype:
        raise ValueError(
            f"envelope must be a single one in {target.low.dtype}, but has shape "
            f"{tuple(tangents.count.shape)} and {tangents.span.dtype}. Leave it out to build anew."
        )
    low = xp.where(target.low == -math.inf, earlier.low, target.low)
    high = xp.where(target.high == math.inf, earlier.high, target.high)
    differs = (low != earlier.low) | (high != earlier.high)
    tangents = tangents._replace(fault=flag(be, tangents.fault, differs, Fault.OTHER_ENVELOPE))
    # While the host traces, the arrays keep their size, so that an envelope can be a loop's state.
    held = int(tangents.count) if be.is_concrete(tangents.count) else 0
    capacity = max(ars.capacity(num_samples, held), tangents.points.x.shape[0])
    return target._replace(low=low, high=high), sets.with_capacity(be, tangents, capacity)
